"""Batched matrix products between fixed tensors, by the quicker of torch and numpy."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

# Computes one product into its output tensor
Product = Callable[[], object]

# OpenBLAS starts threads of its own for a product with more multiplications than this.
ONE_THREAD = 2**18


@cache
def numpy_suits_processor() -> bool:
    """True on an AMD processor, where torch's MKL leaves AVX-512 unused and numpy's OpenBLAS does not."""
    # Before numpy 1.26, show_config takes no mode, and torch does the work.
    with suppress(OSError, KeyError, TypeError), Path("/proc/cpuinfo").open("rb") as cores:
        openblas = "openblas" in np.show_config(mode="dicts")["Build Dependencies"]["blas"]["name"]
        return openblas and bool(torch.backends.mkl.is_available()) and b"AuthenticAMD" in cores.read(1000)
    return False


def numpy_is_quicker(device: torch.device, shapes: Sequence[tuple[int, ...]]) -> bool:
    """True if numpy should multiply. It is a rule, not a timing, so that a sweep always rounds the same."""
    alone = device.type == "cpu" and torch.get_num_threads() == 1
    # Where a matrix is one row or column, numpy takes a slower way.
    small_matrices = all(min(shape) > 1 and math.prod(shape) <= ONE_THREAD for shape in shapes)
    return alone and small_matrices and numpy_suits_processor()


def by_torch(left: Tensor, right: Tensor, out: Tensor) -> Product:
    return partial(torch.bmm, left, right, out=out)


def by_numpy(left: Tensor, right: Tensor, out: Tensor) -> Product:
    """The product by numpy, which unlike torch stays fast where `out` is not contiguous."""
    return partial(np.matmul, left.numpy(), right.numpy(), out.numpy())

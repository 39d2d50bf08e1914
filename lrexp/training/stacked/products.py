"""Batched matrix products between fixed tensors, by the quicker of torch and numpy."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

Product = Callable[[], object]

# Multiplications. OpenBLAS starts threads of its own for a larger product.
ONE_THREAD = 2**18


@cache
def numpy_suits_processor() -> bool:
    """On AMD's, torch's MKL leaves AVX-512 unused, and numpy's OpenBLAS does not."""
    # Before numpy 1.26, show_config takes no mode, and torch does the work.
    with suppress(OSError, KeyError, TypeError), Path("/proc/cpuinfo").open("rb") as cores:
        openblas = "openblas" in np.show_config(mode="dicts")["Build Dependencies"]["blas"]["name"]
        return openblas and bool(torch.backends.mkl.is_available()) and b"AuthenticAMD" in cores.read(1000)
    return False


def numpy_is_quicker(device: torch.device, shapes: Sequence[tuple[int, ...]]) -> bool:
    """A rule and not a race between the two, so that a sweep rounds the same way each time."""
    alone = device.type == "cpu" and torch.get_num_threads() == 1
    # Where a matrix is one row or column, numpy takes a slower way.
    small_matrices = all(min(shape) > 1 and math.prod(shape) <= ONE_THREAD for shape in shapes)
    return alone and small_matrices and numpy_suits_processor()


def by_torch(left: Tensor, right: Tensor, out: Tensor) -> Product:
    return partial(torch.bmm, left, right, out=out)


def by_numpy(left: Tensor, right: Tensor, out: Tensor) -> Product:
    """Unlike torch, it is as quick where the matrices of `out` lie apart."""
    return partial(np.matmul, left.numpy(), right.numpy(), out.numpy())

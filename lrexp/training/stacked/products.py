"""Batched matrix products between fixed tensors, by the quicker of torch and numpy."""

from collections.abc import Callable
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
def mkl_on_amd() -> bool:
    """There torch's products leave AVX-512 unused, and numpy's OpenBLAS does not."""
    with suppress(OSError), Path("/proc/cpuinfo").open("rb") as cores:
        return bool(torch.backends.mkl.is_available()) and b"AuthenticAMD" in cores.read(1000)
    return False


def numpy_is_quicker(device: torch.device, multiplications: int) -> bool:
    """A rule and not a race between the two, so that a sweep rounds the same way each time."""
    alone = device.type == "cpu" and torch.get_num_threads() == 1
    return alone and multiplications <= ONE_THREAD and mkl_on_amd()


def by_torch(left: Tensor, right: Tensor, out: Tensor) -> Product:
    return partial(torch.bmm, left, right, out=out)


def by_numpy(left: Tensor, right: Tensor, out: Tensor) -> Product:
    """Unlike torch, it is as quick where the matrices of `out` lie apart."""
    return partial(np.matmul, left.numpy(), right.numpy(), out.numpy())

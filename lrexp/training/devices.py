"""Picks the device that trains, and says what it can do."""

import psutil
import torch
from torch import Tensor

from lrexp.errors import SettingError


def pick_device(name: str, slot: int | None = None) -> torch.device:
    """The device that the key `device` names. A GPU becomes the current one, for a task's `.cuda()`."""
    device = _named_device(name, slot)
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)
    return device


def _named_device(name: str, slot: int | None) -> torch.device:
    """The workers of joblib and submitit spread over the GPUs by their `slot`."""
    gpus = (
        [f"cuda:{index}" for index in range(torch.cuda.device_count())] if torch.cuda.is_available() else []
    )
    present = [*gpus, *(["mps"] if torch.backends.mps.is_available() else []), "cpu"]
    if name in ("auto", "cuda") and slot is not None and len(gpus) > 1:
        return torch.device(gpus[slot % len(gpus)])
    if name == "auto":
        return torch.device(present[0].removesuffix(":0"))
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).item()
    # What torch raises depends on the backend and the build: AssertionError and ImportError among others.
    except Exception as error:
        raise SettingError(
            {"device": name}, f"is not available here. Choose from: auto, {', '.join(present)}."
        ) from error
    return device


def free_memory(device: torch.device) -> int:
    """The device's free memory in bytes, with what torch has cached for reuse."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device.index)[0] + cached
    return int(psutil.virtual_memory().available)


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """The tensor on the device. It goes through pinned memory, so that the host does not wait for the GPU."""
    if device.type == "cuda" and tensor.is_cpu and tensor.layout == torch.strided:
        # Pinning keeps the strides, and cannot write to those of an expanded tensor.
        return (
            (tensor.contiguous() if 0 in tensor.stride() else tensor)
            .pin_memory()
            .to(device, non_blocking=True)
        )
    return tensor.to(device)


def can_fuse(device: torch.device) -> bool:
    """Whether torch has a single-kernel AdamW update for this device."""
    return device.type in ("cpu", "cuda") and torch.__version__ >= "2.4"

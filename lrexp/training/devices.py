"""Which device trains."""

import torch

from lrexp.errors import SettingError


def pick_device(name: str) -> torch.device:
    gpus = (
        [f"cuda:{index}" for index in range(torch.cuda.device_count())] if torch.cuda.is_available() else []
    )
    present = [*gpus, *(["mps"] if torch.backends.mps.is_available() else []), "cpu"]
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


def can_fuse(device: torch.device) -> bool:
    """Whether torch has single-kernel AdamW and SGD updates for this device."""
    return device.type in ("cpu", "cuda") and torch.__version__ >= "2.4"

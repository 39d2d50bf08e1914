"""Turns TF32 off while gradients are compared, because its rounding is far above their tolerance."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch


@contextmanager
def full_float32() -> Iterator[None]:
    cudnn: Any = torch.backends.cudnn
    with ExitStack() as undo:

        def assign(settings: Any, name: str, value: object) -> None:
            undo.callback(setattr, settings, name, getattr(settings, name))
            setattr(settings, name, value)

        # torch has older and newer switches, and refuses to read an older one once a newer one was set.
        try:
            if cudnn.allow_tf32:
                assign(cudnn, "allow_tf32", False)
        except RuntimeError:
            assign(cudnn.conv, "fp32_precision", "ieee")
            assign(cudnn.rnn, "fp32_precision", "ieee")
        try:
            if (before := torch.get_float32_matmul_precision()) != "highest":
                undo.callback(torch.set_float32_matmul_precision, before)
                torch.set_float32_matmul_precision("highest")
        except RuntimeError:
            assign(torch.backends.cuda.matmul, "fp32_precision", "ieee")
        yield

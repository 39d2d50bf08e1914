"""Replays an update as one CUDA graph. A small model's kernels take less time than launching them does."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from lrexp.execution import terminal

# Libraries set themselves up during the first calls, which a graph cannot record.
WARM_UP = 3


class GraphedUpdate:
    """Calls `update` a few times, and then replays it as a graph. Its arguments must keep their shapes."""

    def __init__(self, update: Callable[..., Tensor], device: torch.device) -> None:
        self.update, self.device = update, device
        self.stream = torch.cuda.Stream(device)
        self.calls = 0
        self.graph: torch.cuda.CUDAGraph | None = None
        self.inputs: list[Tensor] = []
        self.output = torch.empty(0)

    def __call__(self, *inputs: Tensor) -> Tensor:
        self.calls += 1
        if self.graph is not None:
            for captured, given in zip(self.inputs, inputs, strict=True):
                captured.copy_(given)
            self.graph.replay()
            return self.output.clone()
        if self.calls > WARM_UP:
            return self.update(*inputs)
        main = torch.cuda.current_stream(self.device)
        self.stream.wait_stream(main)
        with torch.cuda.stream(self.stream), _waits_for_device() as waits:
            output = self.update(*inputs)
        main.wait_stream(self.stream)
        # A model that needs the host in mid-pass cannot be captured, and a capture that fails does harm.
        if self.calls == WARM_UP and not waits:
            self._record(inputs)
        return output

    def _record(self, inputs: tuple[Tensor, ...]) -> None:
        """Captures the graph, without running it."""
        self.inputs, graph = [each.clone() for each in inputs], torch.cuda.CUDAGraph()
        # A capture that fails leaves its own stream current, so this puts the main one back.
        main = torch.cuda.stream(torch.cuda.current_stream(self.device))
        try:
            with torch.cuda.device(self.device), main, torch.cuda.graph(graph, stream=self.stream):
                self.output = self.update(*self.inputs)
        except RuntimeError as error:
            terminal.note(f"The stack goes on without a CUDA graph: {str(error).splitlines()[0]}")
            self._end_capture()
        else:
            self.graph = graph

    def _end_capture(self) -> None:
        """After a failed capture, older torch refuses to draw random numbers until another has succeeded."""
        scratch = torch.zeros(1, device=self.device)
        with torch.cuda.device(self.device), torch.cuda.graph(torch.cuda.CUDAGraph(), stream=self.stream):
            scratch.add_(1)


@contextmanager
def _waits_for_device() -> Iterator[list[str]]:
    """Gives a list that, after the block, has an entry for each time that the host waited for the GPU."""
    waits: list[str] = []
    mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield waits
        finally:
            torch.cuda.set_sync_debug_mode(mode)
    waits += [str(each.message) for each in caught if "called a synchronizing" in str(each.message)]

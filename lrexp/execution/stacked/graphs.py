"""Replays an update as one CUDA graph. A small model's kernels take less time than launching them does."""

from collections.abc import Callable

import torch
from torch import Tensor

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
            torch._foreach_copy_(self.inputs, list(inputs))
            self.graph.replay()
            return self.output.clone()
        if self.calls > WARM_UP:
            return self.update(*inputs)
        main = torch.cuda.current_stream(self.device)
        self.stream.wait_stream(main)
        with torch.cuda.stream(self.stream):
            output = self.update(*inputs)
        main.wait_stream(self.stream)
        if self.calls == WARM_UP:
            self._record(inputs)
        return output

    def _record(self, inputs: tuple[Tensor, ...]) -> None:
        """Captures the graph, without running it. A model that needs the host in mid-pass gets none."""
        self.inputs, graph = [each.clone() for each in inputs], torch.cuda.CUDAGraph()
        # A capture that fails leaves its own stream current, so this puts the main one back.
        main = torch.cuda.stream(torch.cuda.current_stream(self.device))
        try:
            with torch.cuda.device(self.device), main, torch.cuda.graph(graph, stream=self.stream):
                self.output = self.update(*self.inputs)
        except RuntimeError:
            return
        self.graph = graph

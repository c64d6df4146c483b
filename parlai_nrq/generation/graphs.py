"""CUDA graphs: a step's several hundred kernels, launched as one."""

from collections.abc import Callable, Hashable
from functools import cache

import torch
from torch import Tensor

Outputs = tuple[Tensor, Tensor]


def bucket(size: int, least: int) -> int:
    """The first of `least` times 1, 2, 3, 4, 6, 8, 12, 16... that holds `size`."""
    units = -(-size // least)
    grain = 1 << max((units - 1).bit_length() - 2, 0)
    return -(-units // grain) * grain * least


@cache
def _capture_stream(device: int) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)  # One for good: cuBLAS keeps a workspace for each stream that it meets.


class StepGraphs:
    """One graph for each shape that comes up twice. They share a memory pool and run one at a time."""

    def __init__(self) -> None:
        self._seen: set[Hashable] = set()
        self._graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, Outputs]] = {}
        self._pool: tuple[int, int] | None = None

    def __len__(self) -> int:
        return len(self._graphs)

    def run(self, shape: Hashable, step: Callable[[], Outputs], device: torch.device) -> Outputs:
        """Run `step`, which must work in place on fixed buffers. The next call may overwrite the result."""
        with torch.cuda.device(device):
            if shape not in self._graphs:
                side, main = _capture_stream(torch.cuda.current_device()), torch.cuda.current_stream()
                side.wait_stream(main)
                with torch.cuda.stream(side):
                    # The first step at a shape is a real one, and warms the libraries up for the capture.
                    outputs = self._capture(shape, step) if shape in self._seen else step()
                main.wait_stream(side)
                if shape not in self._seen:
                    self._seen.add(shape)
                    return outputs
            graph, outputs = self._graphs[shape]
            graph.replay()
            return outputs

    def _capture(self, shape: Hashable, step: Callable[[], Outputs]) -> Outputs:
        # Not `torch.cuda.graph`, which empties the allocator's cache each time and costs tens of steps.
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(pool=self._pool, capture_error_mode="thread_local")  # type: ignore[arg-type]
        try:
            outputs = step()
        finally:
            graph.capture_end()
        self._pool = graph.pool()
        self._graphs[shape] = graph, outputs
        return outputs

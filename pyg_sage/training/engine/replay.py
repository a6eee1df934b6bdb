"""Records a step as a CUDA graph, which the host then starts with a single launch."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

Step = Callable[[Tensor], Tensor]


class Replay:
    """Runs a step that takes one small host tensor, and whose work depends only on its length.

    The first call with a length runs as usual, which compiles kernels and creates Adam's state.
    The second is recorded. A result is valid until the next call.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.inputs: dict[int, Tensor] = {}
        self.graphs: dict[int, tuple[torch.cuda.CUDAGraph, Tensor]] = {}

    def __call__(self, step: Step, request: Tensor) -> Tensor:
        size = len(request)
        if self.device.type != "cuda":  # Triton's interpreter.
            return step(request)
        if size not in self.inputs:
            self.inputs[size] = request.to(self.device)
            return self._aside(lambda: step(self.inputs[size]))
        self.inputs[size].copy_(request.pin_memory(), non_blocking=True)
        if size not in self.graphs:
            self._aside(lambda: self._record(step, size))
        graph, result = self.graphs[size]
        graph.replay()
        return result

    def _record(self, step: Step, size: int) -> Tensor:
        """`torch.cuda.graph` would also collect garbage, which takes longer than most epochs."""
        pool = next((graph.pool() for graph, _ in self.graphs.values()), None)
        if pool is None:  # Nothing is freed during a capture, or ever reused from an earlier pool.
            torch.cuda.empty_cache()
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(pool=pool, capture_error_mode="thread_local")
        try:
            result = step(self.inputs[size])
        except Exception as error:
            error.add_note("PYG_SAGE_CUDA_GRAPHS=0 trains without recording a CUDA graph.")
            raise
        finally:
            graph.capture_end()
        self.graphs[size] = graph, result
        return result

    def _aside(self, work: Callable[[], Tensor]) -> Tensor:
        """The default stream cannot record."""
        main, side = torch.cuda.current_stream(self.device), _stream(self.device)
        side.wait_stream(main)
        with torch.cuda.stream(side):
            result = work()
        main.wait_stream(side)
        return result


@cache
def _stream(device: torch.device) -> torch.cuda.Stream:
    """One for each GPU, since cuBLAS keeps a workspace for every stream."""
    return torch.cuda.Stream(device)

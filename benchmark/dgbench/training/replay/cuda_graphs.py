"""The back end for NVIDIA GPUs."""

import gc
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch

from dgbench.training.replay.record import Part, Recorder

#: One function, by its name in newer and in older versions of torch.
_ENDS_POOL = ("_cuda_endAllocateToPool", "_cuda_endAllocateCurrentStreamToPool")


class CudaGraphs(Recorder):
    """Captures each part as a graph. A graph is replayed on whichever stream is current then."""

    is_exact = False  # some kernels add in no fixed order

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self._pool = torch.cuda.graph_pool_handle()
        self._graph: torch.cuda.CUDAGraph | None = None
        #: True once a capture has failed to end. Another try would leave CUDA's error pending.
        self._is_broken = False

    @contextmanager
    def recording(self) -> Iterator[None]:
        torch.cuda.synchronize()
        # cuBLAS then takes its workspace from this pool, where no other run can use or free it.
        torch._C._cuda_clearCublasWorkspaces()
        torch.cuda.empty_cache()  # the only way to get back the memory of earlier graphs
        # On the run's own stream, if it has one: libraries keep scratch memory for each stream.
        own = torch.cuda.current_stream()
        stream = torch.cuda.Stream() if own == torch.cuda.default_stream() else own
        collects = gc.isenabled()
        gc.disable()  # freeing an earlier graph would spoil the capture
        try:
            with torch.cuda.stream(stream):
                try:
                    yield
                finally:
                    self._abandon()
        finally:
            if collects:
                gc.enable()
            torch.cuda.synchronize()
            torch._C._cuda_clearCublasWorkspaces()

    def start(self) -> None:
        graph = torch.cuda.CUDAGraph()
        # Other threads may pin memory meanwhile.
        graph.capture_begin(self._pool, capture_error_mode="thread_local")
        self._graph = graph

    def stop(self) -> Part:
        graph = self._graph
        assert graph
        self._graph, self._is_broken = None, True
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The CUDA Graph is empty")
            graph.capture_end()
        self._is_broken = False
        return graph.replay

    def _abandon(self) -> None:
        """Ends a capture that an error has cut short."""
        with suppress(RuntimeError):
            if self._graph:
                self.stop()
        if not self._is_broken:
            return
        # torch leaves its allocator and its generator in capture mode. A whole capture resets the
        # generator, without which the next random draw would raise.
        end = next(getattr(torch._C, name) for name in _ENDS_POOL if hasattr(torch._C, name))
        with suppress(RuntimeError, AttributeError):  # not every version needs both, or has both
            end(torch.cuda.current_device(), self._pool)
            torch._C._cuda_releasePool(torch.cuda.current_device(), self._pool)
        self._pool = torch.cuda.graph_pool_handle()
        self.start()
        self.stop()

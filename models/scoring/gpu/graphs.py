"""Capturing launches as a CUDA graph, while other threads go on serving."""

import gc
import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

Launches = Callable[[], None]

_capturing = threading.Lock()  # torch allows one capture at a time in a process
_log = logging.getLogger(__name__)


def captured(launches: Launches, device: torch.device) -> Launches:
    """Capture the launches as one CUDA graph.

    They must have run before, and may neither allocate nor wait.
    """
    if device.type != "cuda":
        return launches
    # Streams come from a pool for each priority, and the embedding cache's workers hold ordinary ones.
    stream = torch.cuda.Stream(device, priority=-1)
    try:
        # The first capture makes tensors that all later ones write to, whatever their mode.
        with _capturing, _no_collection(), torch.inference_mode(False), torch.cuda.stream(stream):
            # `torch.cuda.graph` would wait for the whole device, and empty the allocator's caches.
            graph = torch.cuda.CUDAGraph()
            graph.capture_begin(capture_error_mode="thread_local")
            try:
                launches()
            finally:
                graph.capture_end()
    except RuntimeError:
        _log.exception("a CUDA graph could not be captured; its kernels will be launched one by one")
        return launches
    return graph.replay


@contextmanager
def _no_collection() -> Iterator[None]:
    """Freeing a retired version's graphs on this thread would spoil the capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()

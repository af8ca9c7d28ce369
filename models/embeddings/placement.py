"""Deciding where an item table lives: wholly on the device, or behind a cache."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError
from ..memory import memory_size
from .cache import CachedTable
from .pipeline import PipelinedTable, smallest_cache
from .table import Table
from .trainable import TrainableTable

# The rest is for activations, and for a second version during a swap.
_SHARE_OF_MEMORY = 0.5


def serving_table(
    vectors: Tensor, by_count: np.ndarray, counts: np.ndarray, device: torch.device, cache_rows: int | None
) -> Table:
    """vectors: [items, W], memory-mapped. by_count: the rows from most to least frequent. counts: [items]."""
    if cache_rows is None:
        # On the CPU, the operating system already keeps as much of the file resident as fits.
        if device.type == "cpu" or (cache_rows := _rows_that_fit(device, vectors[0].nbytes)) >= len(vectors):
            return Table(vectors.to(device))
    elif cache_rows < 1:
        raise InputError(f"--cache-rows must be at least 1, not {cache_rows}")
    with _room_on(device, cache_rows):
        return CachedTable(vectors, by_count, counts, device, max(1, cache_rows))


@contextmanager
def training_table(
    items: int, width: int, device: torch.device, cache_rows: int | None, rows_per_step: int, scratch: Path
) -> Iterator[TrainableTable]:
    """A table whose state [items, width + 1] is zero. No step may name more than `rows_per_step` rows."""
    shape, needed = (items, width + 1), smallest_cache(items, rows_per_step)
    if cache_rows is None:
        fitting = _rows_that_fit(device, shape[1] * torch.float32.itemsize)
        if fitting >= items:
            yield TrainableTable(torch.zeros(shape, device=device))
            return
        cache_rows = max(fitting, needed)
    if cache_rows < needed:
        raise InputError(
            f"a cache of {cache_rows:,} rows is too small for training steps of up to {rows_per_step:,} rows;"
            f" use --cache-rows {needed} or more"
        )
    state = _scratch_tensor(shape, scratch) if device.type == "cpu" else torch.zeros(shape)
    with _room_on(device, cache_rows):
        table = PipelinedTable(state, device, cache_rows)
    yield table


def _rows_that_fit(device: torch.device, row_bytes: int) -> int:
    memory = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else memory_size()
    return int(memory * _SHARE_OF_MEMORY) // row_bytes


@contextmanager
def _room_on(device: torch.device, cache_rows: int) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise InputError(
            f"{device} has no room for a cache of {cache_rows:,} rows; lower --cache-rows"
        ) from error


def _scratch_tensor(shape: tuple[int, int], folder: Path) -> Tensor:
    """Zeros in a file with no name, whose space returns when the tensor goes, even after a crash."""
    size = shape[0] * shape[1] * torch.float32.itemsize
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            if hasattr(os, "posix_fallocate"):  # a disk that fills up under a mapping kills the process
                os.posix_fallocate(file.fileno(), 0, size)
            return torch.from_numpy(np.memmap(file, np.float32, "w+", shape=shape))
    except OSError as error:
        raise InputError(
            f"cannot make a scratch file of {size:,} bytes in {folder}: {error.strerror}"
        ) from error

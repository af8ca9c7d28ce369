"""Histories as a network reads them. Training and serving both pack them here."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from numba.cpython.unsafe.numbers import leading_zeros
from torch import Tensor

from ...kernels import Jagged
from ...kernels.jagged import offsets_of
from ...kernels.jit import cached_jit, inlined
from ..events import NO_TIME

GAP_BUCKETS = 32


class Events(NamedTuple):
    """Events on the host, oldest first; all three are [n] integers."""

    items: np.ndarray  # table rows
    actions: np.ndarray  # NO_ACTION where not given
    times: np.ndarray  # Unix seconds; NO_TIME where not given

    def take(self, index: slice | np.ndarray) -> Events:
        return Events(self.items[index], self.actions[index], self.times[index])


class Histories(NamedTuple):
    """A batch of histories on the device. Nothing about an event depends on the events after it."""

    items: Jagged  # [L], indices into the batch's unique rows
    actions: Tensor  # [L]
    gaps: Tensor  # [L], bucket of the time since the event before
    positions: Tensor  # [L], from 0 at the first kept event
    times: Tensor  # [L], Unix seconds or NO_TIME


@inlined
def _gap_bucket(earlier: int, later: int) -> int:
    """0 where a time is missing or runs backwards, 1 for a tie, then one bucket for each doubling."""
    if earlier == NO_TIME or later < earlier:
        return 0
    return min(65 - leading_zeros(later - earlier), GAP_BUCKETS - 1)  # pyright: ignore


@cached_jit
def gap_buckets(earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
    buckets = np.empty(len(earlier), np.int64)
    for index in range(len(earlier)):
        buckets[index] = _gap_bucket(earlier[index], later[index])
    return buckets


def positions_in(lengths: np.ndarray) -> np.ndarray:
    """0, 1, ... along each row."""
    ends = np.cumsum(lengths)
    return np.arange(lengths.sum()) - np.repeat(ends - lengths, lengths)


def pack_histories(events: Events, lengths: np.ndarray, device: torch.device) -> Histories:
    """`events` holds the histories end to end, with items already numbered within the batch."""
    offsets = offsets_of(lengths)
    return histories_on(device, history_columns(*events, offsets), offsets)


@cached_jit
def history_columns(
    items: np.ndarray, actions: np.ndarray, times: np.ndarray, offsets: np.ndarray
) -> np.ndarray:
    """[5, L] on the host: the fields of Histories."""
    columns = np.empty((5, len(items)), np.int64)
    for history in range(len(offsets) - 1):
        before = NO_TIME
        for at in range(offsets[history], offsets[history + 1]):
            columns[0, at], columns[1, at], columns[2, at] = (
                items[at],
                actions[at],
                _gap_bucket(before, times[at]),
            )
            columns[3, at], columns[4, at], before = at - offsets[history], times[at], times[at]
    return columns


def histories_on(device: torch.device, columns: np.ndarray, offsets: np.ndarray) -> Histories:
    items, *features = torch.from_numpy(columns).to(device, non_blocking=True)
    return Histories(Jagged(items, offsets), *features)

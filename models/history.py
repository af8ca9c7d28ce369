"""Histories as a network reads them. Training and serving both pack them here."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..kernels import Jagged
from .events import NO_TIME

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


def gap_buckets(earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
    """0 where a time is missing or runs backwards, 1 for a tie, then one bucket for each doubling."""
    known = (earlier != NO_TIME) & (later >= earlier)
    return np.minimum(np.frexp(later - earlier)[1] + 1, GAP_BUCKETS - 1).astype(np.int64) * known


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, out=offsets[1:])
    return offsets


def positions_in(lengths: np.ndarray) -> np.ndarray:
    """0, 1, ... along each row."""
    ends = np.cumsum(lengths)
    return np.arange(lengths.sum()) - np.repeat(ends - lengths, lengths)


def pack_histories(events: Events, lengths: np.ndarray, device: torch.device) -> Histories:
    """`events` holds the histories end to end, with items already numbered within the batch."""
    offsets = offsets_of(lengths)
    return histories_on(device, history_columns(events, offsets), offsets)


def history_columns(events: Events, offsets: np.ndarray) -> np.ndarray:
    """[5, L] on the host: the fields of Histories."""
    positions = np.arange(offsets[-1]) - offsets[:-1].repeat(offsets[1:] - offsets[:-1])
    columns = np.array([events.items, events.actions, positions, positions, events.times])
    columns[2, 1:] = gap_buckets(events.times[:-1], events.times[1:]) * (positions[1:] > 0)
    return columns


def histories_on(device: torch.device, columns: np.ndarray, offsets: np.ndarray) -> Histories:
    items, *features = torch.from_numpy(columns).to(device, non_blocking=True)
    return Histories(Jagged(items, offsets), *features)

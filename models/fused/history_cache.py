"""Encoded histories, kept in pages of a few events, so that a returning user costs only their new ones.

A page's key is its own events and the serial number of the page before it, compared in full. That names the
whole prefix, so a page can never be stale. Each model version has its own cache.
"""

from __future__ import annotations

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...kernels.cpu.launch import cached_jit

PAGE = 8
_WAYS = 8  # the slots that a page may take; the least recently used gives way
_KEY = 1 + 2 * PAGE
_HASH, _SERIAL, _USED, _BORN = range(4)


class Pages(NamedTuple):
    """Where a batch's whole pages are kept."""

    store: np.ndarray  # [capacity, layers, 2 * heads, PAGE, D]
    slots: np.ndarray  # one for each page; -1 where there is no room
    offsets: np.ndarray  # [B + 1], into slots
    found: np.ndarray  # [B], how many of a history's first pages are already filled


class HistoryStats(NamedTuple):
    hits: int = 0  # in events, as are misses
    misses: int = 0
    size_bytes: int = 0


class HistoryCache:
    def __init__(self, size_bytes: int, page_shape: tuple[int, ...]) -> None:
        self._page_bytes = 4 * math.prod(page_shape) + 8 * (_KEY + 4)
        capacity = size_bytes // self._page_bytes // _WAYS * _WAYS
        self._store = np.empty((capacity, *page_shape), np.float32)  # takes memory only as it fills
        self._keys, self._ledger = np.empty((capacity, _KEY), np.int64), np.zeros((capacity, 4), np.int64)
        self._batches = self._serials = self._hits = self._misses = 0

    def plan(self, items: np.ndarray, features: np.ndarray, offsets: np.ndarray) -> Pages:
        """items: [L] table rows. features: [2, L]. The caller must fill the new pages, or `clear`."""
        lengths = np.diff(offsets) * bool(len(self._store))
        page_offsets = np.concatenate([[0], (lengths // PAGE).cumsum()])
        pages = Pages(self._store, np.full(page_offsets[-1], -1), page_offsets, np.zeros_like(lengths))
        if len(self._store):
            self._batches += 1
            _plan(
                self._keys, self._ledger, self._batches, self._serials, items, features, offsets, *pages[1:]
            )
            self._serials += len(pages.slots)
            hits = PAGE * int(np.minimum(pages.found, (lengths - 1) // PAGE).sum())
            self._hits, self._misses = self._hits + hits, self._misses + len(items) - hits
        return pages

    def clear(self) -> None:
        self._ledger[:] = 0

    def stats(self) -> HistoryStats:
        filled = int(np.count_nonzero(self._ledger[:, _SERIAL]))
        return HistoryStats(self._hits, self._misses, filled * self._page_bytes)


@partial(cached_jit, nogil=True)
def _plan(
    keys: Any,
    ledger: Any,
    batch: int,
    serials: int,
    items: Any,
    features: Any,
    offsets: Any,
    slots: Any,
    page_offsets: Any,
    found: Any,
) -> None:
    key = np.empty(_KEY, np.int64)
    for history in range(len(found)):
        key[0] = 0
        for page in range(page_offsets[history + 1] - page_offsets[history]):
            code = np.uint64(0)
            for at in range(PAGE):
                event = offsets[history] + page * PAGE + at
                key[1 + 2 * at], key[2 + 2 * at] = items[event], features[0, event] << 32 | features[1, event]
            for word in key:
                code = (code ^ np.uint64(word)) * np.uint64(0x9E3779B97F4A7C15)
                code ^= code >> np.uint64(29)
            mark = np.int64(code >> np.uint64(1))
            first = mark % (len(keys) // _WAYS) * _WAYS
            slot, hit = first, False
            for way in range(first, first + _WAYS):
                hit = ledger[way, _HASH] == mark and ledger[way, _SERIAL] > 0
                for at in range(_KEY if hit else 0):
                    hit &= keys[way, at] == key[at]
                if hit or ledger[way, _USED] < ledger[slot, _USED]:
                    slot = way
                if hit:
                    break
            # A batch mate may be filling or reading that slot, so the rest of this history goes without.
            if ledger[slot, _BORN if hit else _USED] == batch:
                break
            if not hit:
                for at in range(_KEY):
                    keys[slot, at] = key[at]
                ledger[slot, _HASH], ledger[slot, _BORN] = mark, batch
                ledger[slot, _SERIAL] = serials + page_offsets[history] + page + 1
            found[history] += hit
            slots[page_offsets[history] + page], ledger[slot, _USED], key[0] = (
                slot,
                batch,
                ledger[slot, _SERIAL],
            )

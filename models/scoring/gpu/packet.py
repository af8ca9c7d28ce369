"""All that the kernels must know of a batch, as one array of integers.

No size or address of the batch is an argument of a launch, so one CUDA graph serves every batch of a bucket.
A token's line is its place in the workspace: events lie end to end there, and later candidates do.
"""

from collections.abc import Mapping, Sequence
from enum import IntEnum

import numpy as np
import torch
from torch import Tensor

from ...networks.history import positions_in
from ...transfers import staging
from ..batch import JaggedBatch
from ..fused.history_cache import PAGE, Pages

# A bucket of n tokens holds n events, n candidates, and n / SPARSE entries of every other section.
SPARSE = PAGE
WORDS_PER_TOKEN = 11  # 5 for an event, 3 for a candidate, 14 / SPARSE for the others, and the header
_SMALLEST_BUCKET = 64


class Section(IntEnum):
    """The header gives each one's start and length. Its columns follow each other."""

    ROWS = 0  # the address of the item vectors
    EVENTS = 1  # those that the cache lacks: line, position, row, action, gap
    LAST_EVENTS = 2  # line
    PAGES = 3  # first line, slot, and whether it is saved or restored
    CANDIDATES = 4  # line, history, row
    # A span is a tile of queries: first line and count, the same of its keys, and how many the first sees.
    EVENT_SPANS = 5
    LAST_SPANS = 6


Sections = Mapping[Section, Sequence[np.ndarray]]


def of_histories(batch: JaggedBatch, pages: Pages, span: int) -> Sections:
    starts, lengths, (rows, actions, gaps, positions, _) = batch.offsets[:-1], batch.lengths, batch.columns
    # The last event's output is needed, and is not kept.
    restored = PAGE * np.minimum(pages.found, (lengths - 1) // PAGE)
    lines = np.flatnonzero(positions >= restored.repeat(lengths))
    owners, firsts, counts = _spans(lengths - restored, span)
    firsts += restored[owners]
    last = batch.offsets[1:] - 1
    return {
        Section.EVENTS: (lines, positions[lines], rows[lines], actions[lines], gaps[lines]),
        Section.LAST_EVENTS: (last,),
        Section.PAGES: _page_moves(pages, starts, restored),
        Section.EVENT_SPANS: (starts[owners] + firsts, counts, starts[owners], firsts + counts, firsts + 1),
        Section.LAST_SPANS: (last, np.ones_like(last), starts, lengths, lengths),
    }


def of_candidates(listed: np.ndarray, offsets: np.ndarray) -> Sections:
    """listed: [C], indices into the rows. offsets: [B + 1]."""
    histories = np.arange(len(offsets) - 1).repeat(np.diff(offsets))
    return {Section.CANDIDATES: (np.arange(len(listed)), histories, listed)}


def bucket_for(sections: Sections, events: int = 0) -> int:
    """The least power of two that holds them. `events` counts the restored ones too."""
    dense = Section.EVENTS, Section.CANDIDATES
    needs = (len(columns[0]) * (1 if name in dense else SPARSE) for name, columns in sections.items())
    return 1 << (max(_SMALLEST_BUCKET, events, *needs) - 1).bit_length()


def send(sections: Sections, rows: Tensor, packet: Tensor) -> None:
    """One copy into `packet`, with no wait. rows: [U, W], contiguous, to be kept until the launches."""
    sections = {Section.ROWS: (np.array([rows.data_ptr()]),), **sections}
    header = np.zeros((len(Section), 2), np.int64)
    parts, size = [header.ravel()], header.size
    for name, columns in sections.items():
        header[name] = size, len(columns[0])
        parts += columns
        size += len(columns) * len(columns[0])
    staged = staging(packet.device, (size,), torch.int64)
    np.concatenate(parts, out=staged.numpy())
    packet[:size].copy_(staged, non_blocking=True)


def _spans(sizes: np.ndarray, span: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cuts each history's queries into tiles: their histories, their places in those, and their sizes."""
    tiles = -(-sizes // span)
    owners, firsts = np.arange(len(sizes)).repeat(tiles), span * positions_in(tiles)
    return owners, firsts, np.minimum(sizes[owners] - firsts, span)


def _page_moves(pages: Pages, starts: np.ndarray, restored: np.ndarray) -> Sequence[np.ndarray]:
    counts = np.diff(pages.offsets)
    numbers, slots = positions_in(counts), pages.slots[: pages.offsets[-1]]
    saved = (numbers >= pages.found.repeat(counts)) & (slots >= 0)
    moved = saved | (PAGE * numbers < restored.repeat(counts))
    return (starts.repeat(counts) + PAGE * numbers)[moved], slots[moved], saved[moved]

"""Joining and trimming rows. Each is one indexed copy, so torch serves every device and type."""

from collections.abc import Sequence

import torch
from torch.nn import functional

from . import checks
from .jagged import Jagged, Layout, assemble


def jagged_cat(parts: Sequence[Jagged]) -> Jagged:
    """Row b of the result is row b of each part in turn. Every part: [L, ...], with B rows."""
    if isinstance(parts, Jagged) or not parts:
        raise ValueError("parts must be a sequence of at least one Jagged")
    first = parts[0]
    for index, part in enumerate(parts):
        name = f"parts[{index}]"
        checks.require_jagged(name, part)
        checks.require_shape(f"{name}.values", part.values, "L", *first.values.shape[1:])
        checks.require_same_device(name, part.values, first.values)
        checks.require_same_dtype(name, part.values, first.values)
        checks.require_same_row_count(f"parts[0] and {name}", first, part)
    offsets = torch.stack([part.offsets for part in parts]).sum(0)
    host_offsets = torch.stack([part.layout.host_offsets for part in parts]).sum(0)
    longest = int(functional.pad(host_offsets.diff(), (0, 1)).max())

    values = first.values.new_empty((sum(part.values.shape[0] for part in parts), *first.values.shape[1:]))
    starts = offsets[:-1]
    for part in parts:
        values.index_copy_(0, part.places(starts), part.values)
        starts = starts + part.lengths
    return assemble(values, Layout(offsets, host_offsets, longest))


def jagged_last_k(x: Jagged, k: int) -> Jagged:
    """The last k entries of each row, or all of a shorter one. x: [L, ...]."""
    checks.require_jagged("x", x)
    if k < 0:
        raise ValueError(f"k must not be negative, but is {k}")
    longest = min(x.layout.max_length, k)
    layout = x.layout.resized(lambda lengths: lengths.clamp(max=longest), longest)
    kept = assemble(x.values.new_empty((int(layout.host_offsets[-1]), 0)), layout)
    return kept.with_values(x.values.index_select(0, kept.places(x.offsets[1:] - kept.lengths)))

"""What a version fixes about its counters: what is counted, at which half-lives, and in how much room."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..context import ContextColumn
from .tally import SCALES

CROSSED_COLUMNS = 4  # so many context columns are also counted by item and by user
# Places on the page and sizes of slates, from 0, fall into buckets that start here.
BUCKET_EDGES = np.array([0, 1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 20, 30, 50, 100])


def buckets(numbers: np.ndarray) -> np.ndarray:
    return np.searchsorted(BUCKET_EDGES, numbers, "right") - 1


class Capacities(NamedTuple):
    shared: int  # tallies of items, attribute values and contexts
    users: int
    pairs: int
    shows: int
    history: int


class Fixed(NamedTuple):
    """The layout's arrays, for compiled code. The last row of features stands for whoever has none."""

    rates: np.ndarray  # [SCALES], of decay, for each second
    label_ratios: np.ndarray  # [labels], how common each is beside the first
    by_place: np.ndarray  # [size bucket, place bucket], the first label's rate
    by_context: np.ndarray  # [columns, codes], factors on that
    indicators: np.ndarray  # [columns], how many of its first codes are signals; none for ranges
    tag_offsets: np.ndarray  # [items + 1]
    tags: np.ndarray
    tag_columns: np.ndarray  # [tags], the attribute of which each is a value
    item_features: np.ndarray  # [items + 1, features]
    user_keys: np.ndarray  # rising
    user_features: np.ndarray  # [users + 1, features]
    wanted_labels: np.ndarray  # [1], a bit for each label that is no dislike


@dataclass(frozen=True)
class Layout:
    labels: tuple[str, ...]
    context: tuple[ContextColumn, ...]
    attributes: tuple[str, ...]
    item_features: tuple[str, ...]
    user_features: tuple[str, ...]
    capacities: Capacities
    fixed: Fixed
    # Beside an event log, an event that names no impression is history only, as it was in training.
    counts_plain_events: bool = True
    no_action_is_label: bool = True  # false if that event log has events with no action

    def codes(self, context: Mapping[str, str]) -> list[int]:
        return [column.code(context.get(column.name)) for column in self.context]

    def check(self, items: int) -> None:
        """Compiled code trusts these arrays, so a damaged file must not get that far."""
        fixed, columns = self.fixed, len(self.context)
        shapes = {
            "rates": (SCALES,),
            "label_ratios": (len(self.labels),),
            "by_place": (len(BUCKET_EDGES),) * 2,
            "by_context": (columns, max((column.codes for column in self.context), default=0)),
            "indicators": (columns,),
            "wanted_labels": (1,),
            "tag_offsets": (items + 1,),
            "item_features": (items + 1, len(self.item_features)),
            "user_features": (len(fixed.user_keys) + 1, len(self.user_features)),
        }
        ranges = (
            (fixed.tag_offsets, len(fixed.tags) + 1),
            (fixed.tags, len(fixed.tag_columns)),
            (fixed.tag_columns, len(self.attributes)),
            (fixed.indicators, 1 << 16),
        )
        if not (
            all(getattr(fixed, name).shape == shape for name, shape in shapes.items())
            and all(((indices >= 0) & (indices < end)).all() for indices, end in ranges)
            and all(np.isfinite(array).all() for array in fixed)
            and all(1 < capacity < 2**31 for capacity in self.capacities)
        ):
            raise ValueError("the layout of its counters is damaged")

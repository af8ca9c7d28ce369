"""What a version fixes about its counters: what is counted, at which half-lives, and in how much room."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...attributes import Value, key_and_number, scalars, tag_text
from ..context import ContextColumn
from .tally import SCALES

CROSSED_COLUMNS = 4  # so many context columns are also counted by item and by user
# A value is counted and learned in its unit. From its threshold on, an amount is an event of the user's
# history, and past its cap it counts no more.
UNIT, THRESHOLD, CAP = range(3)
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
    amounts: np.ndarray  # [labels, 3]: a value's UNIT, THRESHOLD and CAP; zeros for any other label
    by_search: np.ndarray  # [1], whether items are counted for each query too


class FeatureCoding(NamedTuple):
    """From an attribute's value to the feature that the user file's users had for it."""

    values: list[Any]  # rising numbers, or texts
    features: list[float]

    def code(self, value: Value) -> float:
        """-1 for one that none of them had. A list gets the largest of its values'."""
        if self.values and not isinstance(self.values[0], str):
            numbers = [x for _, x in map(key_and_number, scalars(value)) if not math.isnan(x)]
            return float(np.interp(numbers[0], self.values, self.features)) if numbers else -1
        texts = filter(self.values.__contains__, map(tag_text, scalars(value)))
        return max((self.features[self.values.index(text)] for text in texts), default=-1)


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
    user_coding: tuple[FeatureCoding, ...] = ()  # of each of the user features

    @property
    def units(self) -> tuple[float, ...]:
        """Each label's unit of amount, or 0 for a label that is no value."""
        return tuple(self.fixed.amounts[:, UNIT].tolist())

    def coded_user(self, attributes: Mapping[str, Value]) -> np.ndarray:
        """The user features that these attributes give, and NaN for the others."""
        codings = zip(self.user_features, self.user_coding, strict=False)
        return np.array(
            [own.code(attributes[x]) if x in attributes else np.nan for x, own in codings], np.float32
        )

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
            "amounts": (len(self.labels), 3),
            "by_search": (1,),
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

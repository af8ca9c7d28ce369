"""Live counts of shows and labels, with the request's context and the user and item files."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ...arrays import Arrays, prefixed, require_kinds, tuple_of, under
from ...catalogue.selection import Selection
from ...catalogue.vocabulary import Vocabulary, keys_of
from ...strings import Strings
from ..boundary import Boundary
from ..context import ContextColumn
from ..counters.groups.reading import signal_groups
from ..counters.layout import Capacities, FeatureCoding, Fixed, Layout
from ..counters.live import LiveCounters
from ..counters.retrieval import ContextShifts, Retrieval, taste_signals
from ..following import Following
from ..source import Candidates, Request, Saved, Serving, Source

_NAMES = "labels", "attributes", "item_features", "user_features"
_SWITCHES = "counts_plain_events", "no_action_is_label"
_KINDS = {
    "marks": (np.int64, 1),
    "context.codes": (np.int64, 2),
    "context.shifts": (np.float32, 2),
    **{f"fixed.{name}": (np.float64, 1) for name in ("rates", "label_ratios")},
    **{f"fixed.{name}": (np.float64, 2) for name in ("by_place", "by_context", "amounts")},
    **{f"fixed.{name}": (np.float32, 2) for name in ("item_features", "user_features")},
    **{
        f"fixed.{name}": (np.int64, 1)
        for name in (
            "indicators",
            "tag_offsets",
            "tags",
            "tag_columns",
            "user_keys",
            "wanted_labels",
            "by_search",
        )
    },
}


@dataclass(frozen=True)
class Counters(Source):
    layout: Layout
    snapshot: Arrays  # their contents at the end of the log
    boundary: Boundary
    token: str
    retrieval_weights: Mapping[str, float] = field(default_factory=dict)  # by the name of a signal
    context_shifts: ContextShifts = field(default_factory=ContextShifts)
    live: LiveCounters | None = None  # once it is opened, as is the next
    retrieval: Retrieval | None = None

    @cached_property
    def groups(self) -> dict[str, list[str]]:
        return signal_groups(self.layout)

    @property
    def signals(self) -> Sequence[str]:
        return [f"{group}: {name}" for group, names in self.groups.items() for name in names]

    @property
    def context(self) -> Sequence[ContextColumn]:
        return self.layout.context

    @property
    def personal_signals(self) -> Sequence[str]:
        return taste_signals(self.layout)

    def read(self, out: np.ndarray, column: int, batch: Candidates) -> None:
        """Named candidates were read with the history, which lets a replay count ahead of the scorer."""
        for request, start in zip(batch.requests, batch.offsets.tolist(), strict=False):
            if not (visitor := request.visitor):
                continue
            if (signals := visitor.signals) is None:
                assert self.live and request.ids is not None and request.candidates is not None
                signals = self.live.read(visitor, keys_of(request.ids), request.candidates).signals
            out[start : start + len(signals), column : column + signals.shape[1]] = signals

    def opened(self, version: Serving) -> Self:
        live = LiveCounters(self.layout, version.vocabulary, self.boundary)
        live.restore(self.snapshot)
        return self.reading(live)

    def reading(self, live: LiveCounters) -> Self:
        """The source that reads these counts."""
        return replace(
            self, live=live, retrieval=Retrieval(live, self.retrieval_weights, self.context_shifts)
        )

    @property
    def following(self) -> Following | None:
        return self.live and Following(self.live, self.snapshot, self.boundary, self.token)

    def retrieval_scores(self, request: Request, rows: np.ndarray | None) -> np.ndarray | None:
        return self.retrieval.scores(request.visitor, rows) if self.retrieval and request.visitor else None

    def overlooked(self) -> np.ndarray | None:
        return self.retrieval and self.retrieval.best_lately()

    def proposals(self, selection: Selection, count: int) -> Strings | None:
        return self.retrieval and self.retrieval.new_items(selection, count)

    def save(self) -> Saved:
        layout = self.layout
        fields = {name: getattr(layout, name) for name in (*_NAMES, *_SWITCHES)} | {
            "context": list(map(asdict, layout.context)),
            "capacities": layout.capacities._asdict(),
            "signals": self.groups,
            "boundary": (self.boundary.start, self.boundary.end),
            "token": self.token,
            "user_coding": layout.user_coding,
            "retrieval_weights": self.retrieval_weights,
        }
        arrays = prefixed("fixed", layout.fixed._asdict()) | prefixed("snapshot", self.snapshot)
        arrays |= prefixed("context", self.context_shifts._asdict())
        return Saved(fields, arrays | {"marks": self.boundary.marks})

    @classmethod
    def load(cls, saved: Saved, vocabulary: Vocabulary) -> Self:
        fields, arrays = saved
        require_kinds(arrays, _KINDS)
        named: dict[str, Any] = {name: tuple(fields[name]) for name in _NAMES}
        named |= {name: bool(fields[name]) for name in _SWITCHES}
        named["user_coding"] = tuple(FeatureCoding(*own) for own in fields["user_coding"])
        context = map(ContextColumn.load, fields["context"])
        fixed = tuple_of(Fixed, under("fixed", arrays))
        layout = Layout(
            context=tuple(context), capacities=Capacities(**fields["capacities"]), fixed=fixed, **named
        )
        layout.check(len(vocabulary))
        if signal_groups(layout) != fields["signals"]:
            raise ValueError("its head reads other signals than this jagrank computes")

        snapshot, trial = under("snapshot", arrays), LiveCounters(layout, vocabulary)
        require_kinds(
            snapshot,
            {name: (x.dtype.type, x.ndim) for name, x in trial.contents().items() if name in snapshot},
        )
        trial.restore(snapshot)  # which refuses a damaged one
        weights = {name: float(weight) for name, weight in fields["retrieval_weights"].items()}
        shifts = tuple_of(ContextShifts, under("context", arrays))
        shaped = shifts.codes.shape == (len(shifts.shifts), 2) and set(shifts.codes[:, 0]) <= set(
            range(len(layout.context))
        )
        if not (shaped and np.isfinite(sum(weights.values()) + shifts.shifts.sum())):
            raise ValueError("the layout of its counters is damaged")
        start, end = map(float, fields["boundary"])
        return cls(layout, snapshot, Boundary(start, end, arrays["marks"]), fields["token"], weights, shifts)

"""The files that an impression version adds: its counters, their layout, and its head."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from ..catalogue.vocabulary import Vocabulary
from ..scoring.counts import Live
from ..scoring.head import Head, Layers, Trees
from ..signals.counters.boundary import Boundary
from ..signals.counters.layout import Capacities, ContextColumn, Fixed, Layout
from ..signals.live import LiveCounters
from ..signals.sources.reading import signal_groups
from .arrays import require_kinds, write_arrays
from .files import Files

_NAMES = "labels", "attributes", "item_features", "user_features"
_KINDS = {
    "linear": (np.float32, 2),
    "networked": (np.bool_, 1),
    "marks": (np.int64, 1),
    **{f"fixed.{name}": (np.float64, 1) for name in ("rates", "label_ratios")},
    **{f"fixed.{name}": (np.float64, 2) for name in ("by_place", "by_context")},
    **{f"fixed.{name}": (np.float32, 2) for name in ("item_features", "user_features")},
    **{
        f"fixed.{name}": (np.int64, 1)
        for name in ("indicators", "tag_offsets", "tags", "tag_columns", "user_keys")
    },
    **{
        f"{type(part).__name__.lower()}.{name}": (empty.dtype.type, empty.ndim)
        for part in (Layers(), Trees())
        for name, empty in part._asdict().items()
    },
}


def write_live(path: Path, live: Live) -> dict[str, Any]:
    """Returns what belongs in settings.json."""
    layout, head = live.layout, live.head
    arrays = {"linear": head.linear, "networked": live.networked, "marks": live.boundary.marks}
    for part in layout.fixed, head.layers, head.trees:
        arrays |= {f"{type(part).__name__.lower()}.{name}": x for name, x in part._asdict().items()}
    write_arrays(path / "head.safetensors", arrays)
    write_arrays(path / "counters.safetensors", live.snapshot)
    return {name: getattr(layout, name) for name in _NAMES} | {
        "context": list(map(asdict, layout.context)),
        "capacities": layout.capacities._asdict(),
        "signals": signal_groups(layout),
        "boundary": live.boundary[:2],
        "token": live.token,
    }


def read_live(files: Files, fields: Mapping[str, Any], vocabulary: Vocabulary) -> Live:
    # Copies, so that compiled code meets the same kinds of array as in training.
    arrays = {name: array.copy() for name, array in files.arrays("head").items()}
    require_kinds(arrays, _KINDS)

    def part(kind: Any) -> Any:
        return kind(*(arrays[f"{kind.__name__.lower()}.{name}"] for name in kind._fields))

    context = tuple(
        ContextColumn(x["name"], tuple(x["values"]), tuple(x["edges"])) for x in fields["context"]
    )
    names: dict[str, Any] = {name: tuple(fields[name]) for name in _NAMES}
    layout = Layout(
        context=context, capacities=Capacities(**fields["capacities"]), fixed=part(Fixed), **names
    )
    layout.check(len(vocabulary))
    if (groups := signal_groups(layout)) != fields["signals"]:
        raise ValueError("its head reads other signals than this jagrank computes")
    head = Head(arrays["linear"], part(Layers), part(Trees))
    head.check(len(layout.labels), sum(map(len, groups.values())))
    if arrays["networked"].shape != (len(vocabulary),):
        raise ValueError("its files disagree on the number of items")
    start, end = map(float, fields["boundary"])
    snapshot, counters = files.arrays("counters"), LiveCounters(layout, vocabulary)
    require_kinds(snapshot, {name: (x.dtype.type, x.ndim) for name, x in counters.contents().items()})
    counters.restore(snapshot)  # refuses a damaged one
    return Live(
        layout, snapshot, Boundary(start, end, arrays["marks"]), head, arrays["networked"], fields["token"]
    )

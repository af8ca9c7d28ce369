"""The files that an impression version adds: its counters, their layout, and its head."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..scoring.counts import Live
from ..scoring.head import Head, Layers, Trees
from ..signals.counters.boundary import Boundary
from ..signals.counters.layout import Capacities, ContextColumn, Fixed, Layout
from ..signals.counters.state import State
from ..signals.sources.reading import signal_groups
from .arrays import map_arrays, write_arrays

_NAMES = "labels", "attributes", "item_features", "user_features"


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


def read_live(path: Path, fields: Mapping[str, Any], items: int) -> Live:
    # Copies, so that compiled code meets the same kinds of array as in training.
    arrays = {name: array.copy() for name, array in map_arrays(path / "head.safetensors").items()}

    def part(kind: Any) -> Any:
        return kind(*(arrays[f"{kind.__name__.lower()}.{name}"] for name in kind._fields))

    context = tuple(
        ContextColumn(x["name"], tuple(x["values"]), tuple(x["edges"])) for x in fields["context"]
    )
    names: dict[str, Any] = {name: tuple(fields[name]) for name in _NAMES}
    layout = Layout(
        context=context, capacities=Capacities(**fields["capacities"]), fixed=part(Fixed), **names
    )
    layout.check(items)
    if (groups := signal_groups(layout)) != fields["signals"]:
        raise ValueError("its head reads other signals than this jagrank computes")
    head = Head(arrays["linear"], part(Layers), part(Trees))
    head.check(len(layout.labels), sum(map(len, groups.values())))
    if arrays["networked"].shape != (items,):
        raise ValueError("its files disagree on the number of items")
    start, end = fields["boundary"]
    snapshot = map_arrays(path / "counters.safetensors")
    State.of(layout, snapshot)  # refuses a damaged one
    return Live(
        layout, snapshot, Boundary(start, end, arrays["marks"]), head, arrays["networked"], fields["token"]
    )

"""Opening the formats 1 to 4. Nothing else knows of them.

The formats 1 to 3 had no list of sources. A version of those had
either the fields `live`, or some of `learned` and `trend`.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..arrays import Arrays, prefixed, require_kinds, under
from ..scoring.stages import blend_as_head
from ..signals.counters.retrieval import ContextShifts
from ..signals.retriever import Blend
from ..signals.source import Saved
from .files import Files
from .stages import SavedStages, head_in

FIRST_WITH_SOURCES = 4
_FORMAT_1_NAMES = {"attend.waits.weight": "attend.request_gaps.weight", "waits.weight": "request_gaps.weight"}
_NOTHING = Saved({}, {})
# Such a version fitted no retriever. It draws the items with the most recent labels, and then shows.
_BY_RECENT_LABELS = {f"item: labels {scale}": 0.25 for scale in range(4)} | {"item: shows 3": 0.05}


def network_weights(weights: Arrays, stored_format: int) -> Arrays:
    renamed = _FORMAT_1_NAMES if stored_format == 1 else {}
    return {renamed.get(name, name): array for name, array in weights.items()}


def old_settings(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that format 4 added, as an older version implies them."""
    live = fields.get("live") or {}
    context = [column["name"] for column in live.get("context", ())]
    return {"context": context, "has_user_file": bool(live.get("user_features"))}


def old_stages(files: Files, fields: Mapping[str, Any], blend: Blend) -> tuple[SavedStages, Blend]:
    if fields.get("live") is not None:
        return _of_impressions(files, fields["live"])
    sources, head = {"network": _NOTHING, "evidence": _NOTHING, "prior": _NOTHING}, blend_as_head(blend)
    if fields.get("learned") is not None:
        arrays = files.arrays("head")
        sources |= {"prior": Saved({"allows_for_new": False}, {}), "frequency": _NOTHING}
        sources |= {name: Saved({}, under(name, arrays)) for name in fields["learned"]["sources"]}
        head = head_in(arrays)
    if fields.get("trend") is not None:
        sources["trend"], head = Saved(fields["trend"], files.arrays("counters")), head.with_added([1])
    predicted = fields["predicted"]
    return SavedStages(
        {"kind": "choices", "actions": predicted if len(predicted) > 1 else ()}, sources, head
    ), blend


def with_later_arrays(saved: SavedStages) -> SavedStages:
    """Before format 5, no label was a dislike or a value, and nothing was counted by query."""
    if not (counters := saved.sources.get("counters")):
        return saved
    labels = len(counters.fields["labels"])
    fixed = {
        "wanted_labels": np.array([2**labels - 1]),
        "amounts": np.zeros((labels, 3)),
        "by_search": np.array([0]),
    }
    counters = Saved({"user_coding": (), **counters.fields}, {**prefixed("fixed", fixed), **counters.arrays})
    return saved._replace(sources={**saved.sources, "counters": counters})


def _of_impressions(files: Files, live: Mapping[str, Any]) -> tuple[SavedStages, Blend]:
    arrays = files.arrays("head")
    require_kinds(arrays, {"networked": (np.bool_, 1)})
    head, known = head_in(arrays), arrays["networked"]
    network = Saved({"frozen": True}, {"known": np.append(known, known.any())})
    groups = {group: names for group, names in live["signals"].items() if group != "network"}
    defaults = {
        "counts_plain_events": True,
        "no_action_is_label": True,
        "retrieval_weights": _BY_RECENT_LABELS,
    }
    arrays = {**arrays, **prefixed("snapshot", files.arrays("counters"))}
    counters = Saved(
        {**live, **defaults, "signals": groups}, arrays | prefixed("context", ContextShifts()._asdict())
    )
    in_use = bool(known.any())
    blend = Blend(dot=float(head.linear[0, 0]) * in_use, term=float(in_use))
    outputs = {"kind": "labels", "actions": live["labels"]}
    return SavedStages(outputs, {"network": network, "counters": counters}, head), blend

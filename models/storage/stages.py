"""The files of a version's head and sources."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Arrays, prefixed, require_kinds, tuple_of, under
from ..catalogue.vocabulary import Vocabulary
from ..scoring.head import Head, Layers, Trees
from ..scoring.outputs import OUTPUTS
from ..scoring.stages import Stages
from ..signals.retriever import Retriever
from ..signals.source import Saved, Sources
from ..signals.sources import SOURCES


class SavedStages(NamedTuple):
    outputs: Mapping[str, Any]  # their kind and their fields
    sources: Mapping[str, Saved]
    head: Head

    @staticmethod
    def of(stages: Stages) -> "SavedStages":
        kind = next(name for name, kind in OUTPUTS.items() if isinstance(stages.outputs, kind))
        sources = {name: source.save() for name, source in stages.sources.by_name.items()}
        return SavedStages({"kind": kind, **asdict(stages.outputs)}, sources, stages.head)

    @staticmethod
    def read(fields: Mapping[str, Any], head: Arrays, sources: Arrays) -> "SavedStages":
        saved = {name: Saved(own, under(name, sources)) for name, own in fields["sources"].items()}
        return SavedStages(fields["outputs"], saved, head_in(head))

    def fields(self) -> dict[str, Any]:
        """What belongs in settings.json."""
        return {"outputs": self.outputs, "sources": {name: one.fields for name, one in self.sources.items()}}

    def source_arrays(self) -> dict[str, np.ndarray]:
        named = (prefixed(name, one.arrays) for name, one in self.sources.items())
        return {name: array for arrays in named for name, array in arrays.items()}

    def load(self, retriever: Retriever, vocabulary: Vocabulary) -> Stages:
        if strange := [name for name in self.sources if name not in SOURCES]:
            raise ValueError(f"it reads the source {strange[0]!r}, which this jagrank lacks; upgrade jagrank")
        sources = Sources({name: SOURCES[name].load(one, vocabulary) for name, one in self.sources.items()})
        outputs = OUTPUTS[self.outputs["kind"]](
            **{x: tuple(own) for x, own in self.outputs.items() if x != "kind"}
        )
        self.head.check(outputs.logits, sources.width)
        return Stages(retriever, sources, self.head, outputs)


def head_arrays(head: Head) -> dict[str, np.ndarray]:
    parts = prefixed("layers", head.layers._asdict()) | prefixed("trees", head.trees._asdict())
    return {"linear": head.linear} | parts


def head_in(arrays: Arrays) -> Head:
    empty = head_arrays(Head(np.empty((0, 0), np.float32)))
    require_kinds(arrays, {name: (x.dtype.type, x.ndim) for name, x in empty.items()})
    layers, trees = tuple_of(Layers, under("layers", arrays)), tuple_of(Trees, under("trees", arrays))
    return Head(arrays["linear"].copy(), layers, trees)

"""What a version has fitted for each stage of scoring, apart from its network."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..signals.retriever import Blend, Retriever
from ..signals.source import Source, Sources
from ..signals.sources.blended import Evidence, Prior
from ..signals.sources.counters import Counters
from ..signals.sources.features import Features
from ..signals.sources.network import NetworkOutputs
from .head import Head
from .outputs import Choices, Outputs

BLENDED: dict[str, Source] = {"network": NetworkOutputs(), "evidence": Evidence(), "prior": Prior()}


class Stages(NamedTuple):
    retriever: Retriever
    sources: Sources
    head: Head
    outputs: Outputs

    @staticmethod
    def blended(retriever: Retriever, actions: tuple[str, ...] = ()) -> Stages:
        """The stages of a version whose head is the retriever's own score."""
        return Stages(retriever, Sources(BLENDED), blend_as_head(retriever.blend), Choices(actions))

    @property
    def is_blend(self) -> bool:
        """Whether the head is the retriever's own score, but for what is added to it afterwards."""
        return self.sources.by_name.keys() - {"dislikes", "trend"} == BLENDED.keys()

    @property
    def counters(self) -> Counters | None:
        found = self.sources.by_name.get("counters")
        return found if isinstance(found, Counters) else None

    @property
    def features(self) -> Features | None:
        found = self.sources.by_name.get("features")
        return found if isinstance(found, Features) else None

    @property
    def known_to_network(self) -> np.ndarray | None:
        found = self.sources.by_name.get("network")
        return found.known if isinstance(found, NetworkOutputs) else None

    @property
    def ranks_by_network(self) -> bool:
        return "network" in self.sources and (
            self.known_to_network is None or bool(self.known_to_network.any())
        )

    def with_source(self, name: str, source: Source, weights: Sequence[float] = (1,)) -> Stages:
        """In place of the one of that name; or else last, with its weighted signals added to the score."""
        head = self.head if name in self.sources else self.head.with_added(weights)
        return self._replace(sources=Sources(self.sources.by_name | {name: source}), head=head)


def blend_as_head(blend: Blend) -> Head:
    """Over the signals of BLENDED."""
    return Head(np.array([[blend.dot, blend.term, *blend.weights, 1, 0]], np.float32))

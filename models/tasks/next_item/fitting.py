"""All that is fitted on validation events once the network has learned: how signals become a score."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...scoring.head import Head
from ...scoring.stages import BLENDED, Stages
from ...signals.retriever import Blend
from ...signals.source import Sources
from ...signals.sources import SOURCES
from ...signals.sources.blended import Prior
from ...signals.sources.dislikes import Dislikes
from ...signals.sources.frequency import Frequency
from ...training.head.listwise import fit_head, with_trees
from ...training.head.shortlists import Shortlists
from ...training.options import TrainOptions
from ...training.sequences.network import TrainedNetwork
from ...training.sequences.past import Past
from .blending import first_guess, fit_blend
from .disliking import fit_dislikes, usual_weights
from .newcomers import allow_for_newcomers
from .trending import TrendWeights, fit_trend

_LISTS_FOR_A_HEAD = 100
# What every learned head reads. It makes its own allowance for a new item.
_ALWAYS = BLENDED | {"prior": Prior(allows_for_new=False), "frequency": Frequency()}


class FittedHead(NamedTuple):
    blend: Blend
    head: Head | None = None  # None if there is only the blend
    sources: tuple[str, ...] = ()  # the optional ones that it reads
    trend: TrendWeights | None = None
    dislikes: np.ndarray | None = None  # the weights of that source
    worth: tuple[tuple[str, float], ...] = ()  # of each part that was tried, in nats for each shortlist

    @staticmethod
    def fit(network: TrainedNetwork, past: Past, ends: np.ndarray, options: TrainOptions) -> FittedHead:
        """Live counts may see the events before `ends`."""
        first = first_guess(past.settings.exclude_seen, options.tries_term)
        optional = (
            {} if "head" in options.without else past.sources(name for name in SOURCES if name != "dislikes")
        )
        sources = Sources(_ALWAYS | optional)
        gathering = past.blended(first)._replace(sources=sources, head=Head.blank(1, sources.width))
        with network.scorer(gathering, past) as scorer:
            if not (lists := Shortlists.of(scorer, past)):
                return FittedHead(first)

        blend, lists = fit_blend(lists, past, first, sources.columns)
        found, worth = FittedHead(blend), {}
        if len(lists.cases) >= _LISTS_FOR_A_HEAD and "head" not in options.without:
            columns = {name: sources.columns[name] for name in optional}
            head, kept, with_term, worth, lists = fit_head(lists, blend, columns, options.seed)
            # Trees gain where signals cross, and take a tenth of a run to try.
            if options.effort == "best" or {"context", "users"}.intersection(kept):
                head, worth["trees"] = with_trees(head, lists, options.seed)
            found = FittedHead(replace(blend, term=blend.term * with_term), head, tuple(kept))
        with network.scorer(stages := found._of_head(past), past) as scorer:
            blend = allow_for_newcomers(scorer, network.learner.describer(past.frequencies), past, lists)
        if past.data.timed and not {"time", "trend"}.intersection(options.without):
            trend, worth["trend"] = fit_trend(lists, lists.scores(stages.head), past, ends)
            found = found._replace(trend=trend)
        if isinstance(dislikes := past.source("dislikes"), Dislikes):
            weights, worth["dislikes"] = fit_dislikes(dislikes, lists, lists.scores(stages.head), past)
            found = found._replace(dislikes=weights)
        return found._replace(blend=blend, worth=tuple(worth.items()))

    def stages(self, past: Past) -> Stages:
        """The version's stages, with every source but the trend fitted on that past."""
        stages = self._of_head(past)
        if isinstance(dislikes := past.source("dislikes"), Dislikes):
            weights = usual_weights(dislikes, past) if self.dislikes is None else self.dislikes
            stages = stages.with_source("dislikes", replace(dislikes, weights=weights), weights.tolist())
        return stages

    def _of_head(self, past: Past) -> Stages:
        stages = past.blended(self.blend)
        if not self.head:
            return stages
        return stages._replace(sources=Sources(_ALWAYS | past.sources(self.sources)), head=self.head)

    def parts(self) -> dict[str, Any]:
        """The kind of head, and each part's gain and whether it was kept, for the report."""
        kept = {*self.sources, *["term"] * bool(self.blend.term), *["trend"] * bool(self.trend)}
        kept |= {"trees"} if self.head and len(self.head.trees.labels) else set()
        kept |= set() if self.dislikes is None else {"dislikes"}
        head = "blend" if not self.head else "layers" if len(self.head.layers.first) else "linear"
        parts = {name: {"kept": name in kept, "worth": worth} for name, worth in self.worth}
        return {"head": head, "parts": {name: {"kept": True, "worth": None} for name in sorted(kept)} | parts}

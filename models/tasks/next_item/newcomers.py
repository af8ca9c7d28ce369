"""What a new item's score is allowed for the counts that it lacks. They are missing, and not zero."""

from dataclasses import replace
from itertools import compress

import numpy as np
import torch

from ...catalogue.describer import Describer
from ...scoring.head import Head
from ...scoring.scorer import Scorer
from ...scoring.stages import blend_as_head
from ...signals.retriever import Blend
from ...signals.sources.frequency import NEW
from ...training.head.shortlists import Shortlists
from ...training.sequences.past import Past

_ITEMS, _LISTS = 200, 300


def allow_for_newcomers(scorer: Scorer, describer: Describer, past: Past, lists: Shortlists) -> Blend:
    """Makes a new item on average as likely as one that users choose: in the head, and in the blend returned.

    Some items come again as new ones, from their descriptions alone. That spends the scorer.
    """
    stages, random, size = scorer.stages, np.random.default_rng(0), len(past.known)
    originals = random.permutation(np.flatnonzero(past.known))[:_ITEMS]
    described, twins = past.data.items.descriptions.take(originals), size + np.arange(len(originals))
    scorer.add_rows(twins, describer.describe(described), described, describer.rarities)
    some = np.sort(random.permutation(len(lists.cases))[:_LISTS])
    queries = list(compress(past.queries(), np.isin(np.arange(len(past.targets)), lists.cases[some])))
    found = scorer.score_all(query._replace(candidates=twins) for query in queries)
    signals = np.concatenate([np.asarray(one.signals) for one in found])
    unseen = torch.tensor(np.array([~np.isin(originals, query.history.items) for query in queries]))
    shares = past.popularity.counts / past.popularity.counts.sum()
    usual = np.log(shares[shares > 0]) @ shares[shares > 0]

    def allowance(head: Head) -> float:
        # A shortlist holds only a share of the chance; the rest lies with the items outside it.
        totals = (lists.scores(head) + lists.absent)[some].logsumexp(1, keepdim=True) - np.log(lists.share)
        own = head.logits(np.ascontiguousarray(signals[:, : head.linear.shape[1] - 1]))
        chances = (torch.from_numpy(own).view(len(some), -1) - totals)[unseen]
        return float(usual + np.log(len(chances)) - chances.logsumexp(0)) if len(chances) else 0.0

    if not stages.is_blend:
        stages.head.linear[0, stages.sources.columns["frequency"].start + NEW] = allowance(stages.head)
    blend = stages.retriever.blend
    return replace(blend, newcomer=allowance(blend_as_head(blend)))

"""Fitting the blend, on validation events that neither the network nor the counts have seen."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ...scoring.batch import end_to_end
from ...scoring.counts import Blend, Counts
from ...scoring.scorer import Scorer
from .past import Past

# Draws the shortlist that the fit looks at, and is what a log with few validation events stays near.
FIRST_GUESS = Blend(dot=0.6, term=0.5, weights=(0.6, 0.2, 0.0, 0.0))
FIT_SHORTLIST = 200
_PULL = 3.0


def fit_blend(scorer: Scorer, past: Past) -> Blend:
    """The most likely weights, given which item of its shortlist each user went on to choose."""
    signals, chosen, lengths = [], [], []
    for found, answer in zip(scorer.score_all(past.queries(FIT_SHORTLIST)), past.answers, strict=True):
        if found.signals is not None and answer in found.rows:
            parts, evidence = found.signals, np.expm1(found.signals[:, 2:-1]) * scorer.counts.blend.floors
            signals.append(
                torch.from_numpy(np.hstack([parts[:, :2], evidence, past.item_signals[found.rows]]))
            )
            chosen.append(int((found.rows == answer).argmax()))
            lengths.append(len(found.rows))
    if not signals:
        return FIRST_GUESS
    padded = torch.nn.utils.rnn.pad_sequence(signals, batch_first=True).double()
    absent = torch.arange(padded.shape[1]) >= torch.tensor(lengths)[:, None]

    first = FIRST_GUESS
    start = torch.tensor(
        [first.dot, first.term, *first.weights, 0, 0, *np.log(first.floors)], dtype=torch.float64
    )
    fitted, evidence, channels = start.clone().requires_grad_(), slice(2, -2), len(first.weights)
    optimizer = torch.optim.LBFGS([fitted], max_iter=60, tolerance_change=1e-7, line_search_fn="strong_wolfe")

    def objective() -> Tensor:
        optimizer.zero_grad()
        weights, floors = fitted[:-channels], fitted[-channels:].exp()
        scores = padded[..., :2] @ weights[:2] + padded[..., -2:] @ weights[-2:]
        scores = scores + (padded[..., evidence] / floors).log1p() @ weights[evidence]
        loss = torch.nn.functional.cross_entropy(scores.masked_fill(absent, -torch.inf), torch.tensor(chosen))
        loss = loss + _PULL * (fitted - start).square().sum() / len(chosen)
        loss.backward()
        return loss

    optimizer.step(objective)
    dot, term, *weights, popularity, trend = fitted[:-channels].tolist()
    blend = Blend(dot, term, tuple(weights), tuple(fitted[-channels:].exp().tolist()), popularity, trend)
    return replace(blend, newcomer=_usual_gain(past.counts(blend), past))


def _usual_gain(counts: Counts, past: Past) -> float:
    """A new item's counts are missing, not zero. So it gets what they add to a chosen item, on average.

    That suits no history in particular, so it is at most what the most popular item gets for any history.
    """
    histories, answers = end_to_end([query.history.items for query in past.queries()]), past.answers
    evidence = counts.neighbours.evidence(*histories, answers, np.arange(len(answers) + 1))
    gains = counts.blend.boost(evidence) + counts.prior[answers]
    return float(min(gains[past.known[answers]].mean(), counts.prior.max()))

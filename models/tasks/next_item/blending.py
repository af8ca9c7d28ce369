"""Fitting the blend, on validation events that neither the network nor the counts have seen."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from ...signals.retriever import Blend
from ...training.head.shortlists import Shortlists
from ...training.likelihood import most_likely
from ...training.options import RARE_REPEATS
from ...training.sequences.past import Past

_PULL = 3.0


def first_guess(exclude_seen: bool, with_term: bool) -> Blend:
    """Draws the shortlist that the fit looks at, and is what a log with few validation events stays near.

    Where seen items are excluded, no fit meets one, and the network never learned that they are rare.
    """
    seen = 2 * math.log2(RARE_REPEATS) if exclude_seen else 0.0
    return Blend(dot=0.6, term=0.5 * with_term, weights=(0.6, 0.2, 0.0, seen))


def fit_blend(
    lists: Shortlists, past: Past, first: Blend, columns: Mapping[str, slice]
) -> tuple[Blend, Shortlists]:
    """The most likely weights, and the shortlists with their signals as that blend gives them."""
    parts, counts = lists.signals[..., columns["network"]], torch.from_numpy(past.item_signals[lists.rows])
    evidence = lists.signals[..., columns["evidence"]].expm1() * torch.tensor(first.floors)
    plain, channels = torch.cat([parts, counts], 2), len(first.weights)

    def curved(fitted: Tensor) -> Tensor:
        return (evidence * (-fitted[-channels:]).exp()).log1p()

    def loss(fitted: Tensor) -> Tensor:
        return lists.loss(plain @ fitted[:4] + curved(fitted) @ fitted[4:-channels])

    guess = torch.tensor([first.dot, first.term, 0, 0, *first.weights, *map(math.log, first.floors)])
    fitted = most_likely(loss, guess, _PULL)
    dot, term, popularity, trend, *weights = fitted[:-channels].tolist()
    blend = Blend(dot, term, tuple(weights), tuple(fitted[-channels:].exp().tolist()), popularity, trend)
    signals = [
        parts,
        curved(fitted),
        (counts @ fitted[2:4])[..., None],
        lists.signals[..., columns["prior"].stop :],
    ]
    return blend, lists._replace(signals=torch.cat(signals, 2))

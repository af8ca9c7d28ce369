"""Fitting how far a history's dislikes move a score. They add to the head's, so their signs can be fixed."""

import numpy as np
import torch
from torch import Tensor

from ...signals.sources.dislikes import OWN, Dislikes
from ...training.head.shortlists import Shortlists
from ...training.likelihood import most_likely
from ...training.sequences.past import Past

_OWN_WEIGHT = -2.0  # of the user's own dislike of the item, where the log does not show it to be lower
_OWN_WEIGHT_IF_EXCLUDED = -25.0  # no list then holds a seen item, and a liked one already scores low


def fit_dislikes(source: Dislikes, lists: Shortlists, scores: Tensor, past: Past) -> tuple[np.ndarray, float]:
    """The weights of the source's signals, and their gain on a list in nats. scores: [N, K], the head's."""
    queries = list(past.queries())
    asked = zip(lists.cases.tolist(), lists.rows, strict=True)
    signals = torch.from_numpy(
        np.stack([source.signals_of(queries[at].dislikes, rows) for at, rows in asked])
    )
    usual = torch.from_numpy(usual_weights(source, past))
    # Neither the user's own dislike of an item nor those of others may lift it.
    most = torch.cat([usual[: OWN + 2], torch.full((len(usual) - OWN - 2,), torch.inf)])

    def loss(weights: Tensor) -> Tensor:
        return lists.loss(scores + signals @ weights.clamp(max=most))

    fitted = most_likely(loss, usual - 0.01, pull=6.0).clamp(max=most)
    return fitted.numpy(), max(0.0, float(lists.loss(scores) - loss(fitted))) / len(signals)


def usual_weights(source: Dislikes, past: Past) -> np.ndarray:
    """The weights for a log that has no validation lists to fit them on."""
    weights = np.zeros(len(source.signals), np.float32)
    weights[OWN] = _OWN_WEIGHT_IF_EXCLUDED if past.settings.exclude_seen else _OWN_WEIGHT
    return weights

"""The transformer as a sequence of launches. They allocate nothing, and so can be captured."""

from typing import NamedTuple

import torch
from torch import Tensor

from .attention import attend
from .copies import gather, move_pages, normalise_users
from .linear import linear
from .packet import SPARSE, WORDS_PER_TOKEN, Section
from .readout import read_out
from .weights import Weights


class Workspace(NamedTuple):
    """The device buffers for a batch of up to N tokens. Candidates reuse the events' lines."""

    packet: Tensor
    x: Tensor  # [N, W], float32: the residual stream, and then the candidates' vectors
    projected: Tensor  # [N, 3 W]: one layer's queries, keys and values
    attended: Tensor  # [N, W]
    inner: Tensor  # [N, 2 W]
    users: Tensor  # [N / SPARSE, W], float32
    out: Tensor  # [N, 2 + actions], float32


def workspace(weights: Weights, tokens: int) -> Workspace:
    full, rounded, width = weights.gaps, weights.layers[0].project.weight, weights.gaps.shape[1]
    return Workspace(
        full.new_empty(WORDS_PER_TOKEN * tokens, dtype=torch.int64),
        full.new_empty(tokens, width),
        rounded.new_empty(tokens, 3 * width),
        rounded.new_empty(tokens, width),
        rounded.new_empty(tokens, 2 * width),
        full.new_empty(tokens // SPARSE, width),
        full.new_empty(tokens, 2 + (len(weights.action_head.bias) if weights.action_head else 0)),
    )


def encode(weights: Weights, store: Tensor, work: Workspace, bucket: int) -> None:
    """Leaves `work.users`. store: [slots, layers, PAGE, 2 W]."""
    packet, x, projected, attended, inner, users, _ = work
    few, events, size = bucket // SPARSE, (packet, Section.EVENTS, bucket), weights.turns.shape[1]
    gather(*events, x, weights.actions, weights.gaps)
    for number, layer in enumerate(weights.layers):
        linear(*events, projected, x, layer.query_key_value, norm=True, turns=weights.turns)
        if len(store):
            move_pages(packet, few, projected[:, x.shape[1] :], store[:, number])
        final = layer is weights.layers[-1]  # whose output is read for the last events alone
        spans = Section.LAST_SPANS if final else Section.EVENT_SPANS
        tokens = (packet, Section.LAST_EVENTS, few) if final else events
        attend(packet, spans, few, attended, projected, size)
        linear(*tokens, x, attended, layer.project, add=True)
        linear(*tokens, inner, x, layer.expand, norm=True, relu=True)
        linear(*tokens, x, inner, layer.shrink, add=True)
    normalise_users(packet, few, users, x, weights.user_norm)


def score(weights: Weights, users: Tensor, work: Workspace, bucket: int) -> None:
    """Leaves `work.out`."""
    gather(work.packet, Section.CANDIDATES, bucket, work.x)
    read_out(work.packet, bucket, work.out, work.x, users, weights)


def rank(weights: Weights, store: Tensor, work: Workspace, bucket: int) -> None:
    encode(weights, store, work, bucket)
    score(weights, work.users, work, bucket)

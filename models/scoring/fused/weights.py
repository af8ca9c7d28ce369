"""A network's weights, arranged for the fused kernels."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ....kernels.jit.tiles import HIDDEN, LOG2_E, PANEL
from ...networks.hstu import DIVISOR, Hstu
from ...networks.transformer import Transformer
from .products import Pack

# Every matrix is [outputs, inputs + 1], with the bias last, and any norm's scale and shift folded in.
Array = np.ndarray


class Encoder(NamedTuple):
    actions: Array  # [actions + 1, W]
    gaps: Array  # [buckets, W]
    turns: Array  # [D, positions], cosines and sines in alternate rows
    query: Array  # [layers, ...] from here to shrink
    key_value: Array
    project: Array
    expand: Array
    shrink: Array
    last: Array  # the last layer's query, project and expand again, one below another, in float32
    last_shrink: Array
    user: Array  # [2, W], the last norm's scale and shift


class HstuEncoder(NamedTuple):
    actions: Array
    gaps: Array
    factors: Array  # [2]: from a dot product to a score, and from a score's SiLU to a weight
    gate_query: Array  # [layers, ...] from here to time_bias
    key_value: Array
    project: Array
    attention_norm: Array
    distance_bias: Array  # [layers, heads, distances from -PANEL on]; it hides a later key
    time_bias: Array
    user: Array


class ActionHead(NamedTuple):
    """Each has a row for every predicted action, or none."""

    user: Array
    item: Array
    pair: Array


@torch.no_grad()
def arrange(network: Transformer | Hstu, pack: Pack) -> tuple[Encoder | HstuEncoder, ActionHead]:
    """`pack` gives the large matrices their precision."""
    attend, actions = network.attend, network.action_head
    scale = LOG2_E / math.sqrt(attend.query.in_features / attend.heads)  # the kernels work in powers of two
    embeddings = network.embed.actions.weight, network.embed.gaps.weight
    user = _scale_and_shift(network.user_norm)
    if isinstance(network, Hstu):
        layers = _stacked(_hstu_layer(layer, network.max_history, pack) for layer in network.layers)
        factors = torch.tensor([scale, 1 / (LOG2_E * DIVISOR)])
        encoder = HstuEncoder(*map(_array, (*embeddings, factors, *layers, user)))
    else:
        assert attend.rotary
        turns = torch.view_as_real(attend.rotary.turns).flatten(1).T
        turns = nn.functional.pad(turns, (0, PANEL))  # a tile's spare lanes read past the last position
        layers = _stacked(_transformer_layer(block, scale, pack) for block in network.blocks)
        query, _, project, expand, shrink = _transformer_layer(network.blocks[-1], scale, Tensor.float)
        last = torch.cat([query, project, expand]), shrink
        encoder = Encoder(*map(_array, (*embeddings, turns, *layers, *last, user)))
    parts = map(_matrix, (actions.user, actions.item, actions.pair)) if actions else [user[:0]] * 3
    return encoder, ActionHead(*map(_array, parts))


def _transformer_layer(block: Any, scale: float, pack: Pack) -> Iterable[Tensor]:
    attention = (
        _matrix(block.query, block.attention_norm) * scale,
        _matrix(block.key_value, block.attention_norm),
    )
    feed = _matrix(block.expand, block.feed_norm), _matrix(block.shrink)
    return map(pack, (*attention, _matrix(block.project), *feed))


def _hstu_layer(layer: Any, longest: int, pack: Pack) -> Iterable[Tensor]:
    inputs = (_matrix(linear, layer.input_norm) for linear in (layer.gate_query, layer.key_value))
    distances = torch.arange(-PANEL, longest + PANEL)
    by_distance = LOG2_E * layer.position_bias[:, distances.clamp(0, layer.position_bias.shape[1] - 1)]
    by_time = LOG2_E * nn.functional.pad(layer.time_bias, (1, 1))  # to 64; no gap reaches the last
    biases = by_distance.masked_fill(distances < 0, HIDDEN), by_time
    return *map(pack, (*inputs, _matrix(layer.project))), _scale_and_shift(layer.attention_norm), *biases


def _stacked(layers: Iterable[Iterable[Tensor]]) -> list[Tensor]:
    return [torch.stack(same) for same in zip(*layers, strict=True)]


def _scale_and_shift(norm: nn.LayerNorm) -> Tensor:
    return torch.stack([norm.weight, norm.bias])


def _matrix(linear: nn.Linear, norm: nn.LayerNorm | None = None) -> Tensor:
    weight = linear.weight.double()
    bias = weight.new_zeros(len(weight)) if linear.bias is None else linear.bias.double()
    if norm:
        weight, bias = weight * norm.weight, bias + weight @ norm.bias.double()
    return torch.cat([weight, bias[:, None]], 1)


def _array(tensor: Tensor) -> Array:
    return np.array(tensor.detach().numpy(), np.float32, order="C")

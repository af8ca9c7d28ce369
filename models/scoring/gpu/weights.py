"""A transformer's weights, arranged for the GPU's kernels."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ...networks.transformer import Transformer


class Affine(NamedTuple):
    """A linear layer, with any norm's scale and shift folded in."""

    weight: Tensor  # [inputs, outputs], in the precision asked for
    bias: Tensor  # [outputs], float32 like all that is not a matrix


class Layer(NamedTuple):
    query_key_value: Affine
    project: Affine
    expand: Affine
    shrink: Affine


class Weights(NamedTuple):
    actions: Tensor  # [actions + 1, W]
    gaps: Tensor  # [buckets, W]
    turns: Tensor  # [positions, D], cosines and sines in turn
    layers: list[Layer]
    user_norm: Tensor  # [2, W], scale and shift
    action_head: Affine | None  # of the user, the item, and their product


@torch.no_grad()
def arrange(network: Transformer, device: torch.device, dtype: torch.dtype) -> Weights:
    blocks: list[Any] = list(network.blocks)
    head = network.action_head
    turns = torch.view_as_real(blocks[0].rotary.turns).flatten(1)
    scale = math.log2(math.e) / math.sqrt(turns.shape[1])  # the kernel's softmax is in powers of two

    def placed(tensor: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        return tensor.to(device, dtype, copy=True, memory_format=torch.contiguous_format)

    def affine(*matrices: Tensor) -> Affine:
        """One layer that gives the outputs of these side by side."""
        joined = torch.cat(matrices, 1)
        return Affine(placed(joined[:-1], dtype), placed(joined[-1]))

    def summed(*linears: nn.Linear) -> Affine:
        """One layer that takes the inputs of these side by side, and sums their outputs."""
        matrices = list(map(_matrix, linears))
        bias = torch.stack([matrix[-1] for matrix in matrices]).sum(0, keepdim=True)
        return affine(torch.cat([*(matrix[:-1] for matrix in matrices), bias]))

    def layer(block: Any) -> Layer:
        query, key_value = (_matrix(part, block.attention_norm) for part in (block.query, block.key_value))
        others = _matrix(block.project), _matrix(block.expand, block.feed_norm), _matrix(block.shrink)
        return Layer(affine(query * scale, key_value), *map(affine, others))

    return Weights(
        placed(network.embed.actions.weight),
        placed(network.embed.gaps.weight),
        placed(turns),
        list(map(layer, blocks)),
        placed(torch.stack([network.user_norm.weight, network.user_norm.bias])),
        summed(head.user, head.item, head.pair) if head else None,
    )


def _matrix(linear: nn.Linear, norm: nn.LayerNorm | None = None) -> Tensor:
    """[inputs + 1, outputs], with the bias last."""
    weight = linear.weight.double().T
    bias = torch.zeros_like(weight[0]) if linear.bias is None else linear.bias.double()
    if norm:
        weight, bias = weight * norm.weight[:, None], bias + norm.bias.double() @ weight
    return torch.cat([weight, bias[None]])

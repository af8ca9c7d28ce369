"""The transformer on padded tensors, as one module that a compiler can take whole."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import relu, scaled_dot_product_attention

from jagrank.models.networks.network import Network
from jagrank.models.scoring.batch import JaggedBatch


def inputs_of(batch: JaggedBatch) -> tuple[np.ndarray, ...]:
    """For `Padded`. Every request must have equally many candidates."""
    lengths = batch.lengths
    real = np.arange(lengths.max()) < lengths[:, None]
    columns = np.zeros((3, *real.shape), np.int64)
    columns[:, real] = batch.columns[:3]
    return columns, lengths - 1, batch.candidates.reshape(len(lengths), -1)


class Padded(nn.Module):
    """As in ours, the last layer is computed for last events only. Compilers take no complex numbers."""

    def __init__(self, network: Network, rows: Tensor, dtype: torch.dtype, as_complex: bool) -> None:
        super().__init__()
        self.net: Any = copy.deepcopy(network).requires_grad_(False)
        self.as_complex, self.dtype = as_complex, dtype
        self.rows, self.turns = rows, torch.view_as_real(self.net.attend.rotary.turns).clone()
        for module in self.net.attend, *self.net.blocks:
            module.rotary = None
        for parameter in self.net.parameters():
            parameter.data = parameter.data.to(dtype)

    def forward(self, columns: Tensor, last: Tensor, listed: Tensor) -> Tensor:
        """[B, C, 2 + actions], from items, actions and gaps [3, B, N], and [B] and [B, C]."""
        net, places = self.net, torch.arange(columns.shape[2], device=last.device)
        x = self._rows(columns[0]) + net.embed.actions(columns[1]) + net.embed.gaps(columns[2])
        turns, mask = self.turns[None, : columns.shape[2]], None
        for block in net.blocks:
            normed = block.attention_norm(x)
            k, v = block.key_value(normed).chunk(2, -1)
            memory = self._heads(k, turns), self._heads(v)
            if block is net.blocks[-1]:
                own = torch.arange(last.shape[0], device=last.device)
                x, normed, turns = (
                    x[own, last][:, None],
                    normed[own, last][:, None],
                    self.turns[last][:, None],
                )
                mask = (places <= last[:, None])[:, None, None]
            x = x + block.project(_flash(self._heads(block.query(normed), turns), *memory, mask))
            x = x + block.shrink(relu(block.expand(block.feed_norm(x))))
        users, items = net.user_norm(x), self._rows(listed)
        parts = [dots := items @ users.transpose(1, 2), torch.zeros_like(dots)]
        parts += [net.action_head(users, items).softmax(-1)] if net.action_head else []
        return torch.cat(parts, -1)

    def _rows(self, items: Tensor) -> Tensor:
        return torch.embedding(self.rows, items).to(self.dtype)

    def _heads(self, x: Tensor, turns: Tensor | None = None) -> Tensor:
        """[B, H, N, D] from [B, N, W]."""
        heads, pairs = self.net.attend.heads, self.turns.shape[-2]
        x = x.unflatten(2, (heads, pairs, 2))
        if turns is not None and self.as_complex:  # torch has no complex bfloat16
            x = torch.view_as_real(torch.view_as_complex(x.float()) * torch.view_as_complex(turns)).to(
                x.dtype
            )
        elif turns is not None:
            (real, imaginary), (cosine, sine) = x.unbind(4), turns.unbind(4)
            x = torch.stack([real * cosine - imaginary * sine, real * sine + imaginary * cosine], 4)
        return x.flatten(3).transpose(1, 2)


def _flash(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> Tensor:
    """Causal, unless there is a mask."""
    mask = None if mask is None else mask.expand(-1, -1, q.shape[2], -1)  # as ONNX Runtime needs it
    return scaled_dot_product_attention(q, k, v, mask, is_causal=mask is None).transpose(1, 2).flatten(2)

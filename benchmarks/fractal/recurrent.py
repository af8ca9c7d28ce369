"""The paper's three recurrent networks. Sequences have one length, so PyTorch wastes nothing on padding."""

import torch
from torch import Tensor, nn

from jagrank.kernels import Jagged
from jagrank.kernels import fractal as fr
from jagrank.kernels.fractal.elements import List

from ..timing import Peer
from .workload import Size, Workload

WIDTH = 128
Pair = tuple[Tensor, ...]


def stacked_lstm(size: Size) -> Workload:
    """8 layers over 64 tokens."""
    sequences, by_time = _sequences(size.batch, 64 // size.shorten)
    lstm, zeros = nn.LSTM(WIDTH, WIDTH, num_layers=8), torch.zeros(WIDTH)
    matrices = torch.stack([torch.cat([w_x.T, w_h.T]) for w_x, w_h, _, _ in lstm.all_weights])
    biases = torch.stack([b_x + b_h for _, _, b_x, b_h in lstm.all_weights])

    def layer(below: List, weights: Pair) -> List:
        def cell(state: Pair, x: Tensor) -> Pair:
            write, keep, proposal, show = (torch.cat([x, state[0]]) @ weights[0] + weights[1]).chunk(4)
            memory = keep.sigmoid() * state[1] + write.sigmoid() * proposal.tanh()
            return show.sigmoid() * memory.tanh(), memory

        return fr.map(lambda state: state[0], fr.scan(cell, below, (zeros, zeros)))

    def program(sequences: List) -> List:
        return fr.map(lambda tokens: fr.fold(layer, fr.zip(matrices, biases), tokens), sequences)

    def pytorch() -> Tensor:
        below = list(by_time)
        for weights in lstm.all_weights:
            state = (torch.zeros_like(below[0]),) * 2
            for t, x in enumerate(below):
                state = torch.lstm_cell(x, state, *weights)
                below[t] = state[0]
        return torch.stack(below)

    return Workload(program, (sequences,), Peer(pytorch, _by_row), Peer(lambda: lstm(by_time)[0], _by_row))


def dilated_rnn(size: Size) -> Workload:
    """6 layers over 256 tokens. In layer l, a cell's state comes from 2 ** l tokens before."""
    length = 256 // size.shorten
    sequences, by_time = _sequences(size.batch, length)
    layers, zeros = {2**depth: nn.RNN(WIDTH, WIDTH) for depth in range(6)}, torch.zeros(WIDTH)
    interleaving = {gap: torch.arange(length).view(gap, -1).T.flatten() for gap in layers}

    def layer(below: List, gap: int) -> List:
        def cell(state: Tensor, x: Tensor) -> Tensor:
            w_x, w_h, b_x, b_h = layers[gap].all_weights[0]
            return torch.tanh(w_x @ x + b_x + w_h @ state + b_h)

        phases = fr.map(lambda first: fr.stride(fr.slice(below, first), gap), torch.arange(gap))
        return fr.gather(
            fr.flatten(fr.map(lambda phase: fr.scan(cell, phase, zeros), phases)), interleaving[gap]
        )

    def program(sequences: List) -> List:
        for gap in layers:
            sequences = fr.map(lambda tokens, gap=gap: layer(tokens, gap), sequences)
        return sequences

    def pytorch() -> Tensor:
        below = by_time
        for gap, network in layers.items():
            steps = below.view(-1, gap * size.batch, WIDTH)  # the phases join the batch
            states = [torch.zeros_like(steps[0])]
            for x in steps:
                states.append(torch.rnn_tanh_cell(x, states[-1], *network.all_weights[0]))
            below = torch.stack(states[1:])
        return below.view_as(by_time)

    def hand_tuned() -> Tensor:
        below = by_time
        for gap, network in layers.items():
            below = network(below.view(-1, gap * size.batch, WIDTH))[0]
        return below.view_as(by_time)

    return Workload(program, (sequences,), Peer(pytorch, _by_row), Peer(hand_tuned, _by_row))


def grid_rnn(size: Size) -> Workload:
    """4 layers over 10 source by 10 target words. A cell hands one state down and another along."""
    side = max(2, 10 // size.shorten)
    (sources, source_words), (targets, target_words) = (_sequences(size.batch, side) for _ in range(2))
    matrices, biases = torch.randn(4, 2, 3 * WIDTH, WIDTH) / (3 * WIDTH) ** 0.5, torch.randn(4, 2, WIDTH) / 10
    zeros = (torch.zeros(WIDTH),) * 2

    def cell(weights: Pair, below: Pair, above: Pair, left: Pair) -> Pair:
        matrix, bias = weights
        down, along = (
            torch.tanh(torch.cat([below[k], above[0], left[1]], -1) @ matrix[k] + bias[k]) for k in (0, 1)
        )
        return down, along

    def grid(source: List, target: List) -> List:
        def layer(below: List, weights: Pair) -> List:
            def row(above: List, inputs: List) -> List:
                return fr.scan(
                    lambda left, pair: cell(weights, pair[0], pair[1], left), fr.zip(inputs, above), zeros
                )

            return fr.scan(row, below, fr.map(lambda _: zeros, target))

        top = fr.fold(layer, fr.zip(matrices, biases), fr.product(source, target))
        return fr.map(torch.cat, fr.flatten(top))

    def pytorch() -> Tensor:
        cells = {(i, j): (x, y) for i, x in enumerate(source_words) for j, y in enumerate(target_words)}
        edge = (torch.zeros_like(source_words[0]),) * 2
        for weights in zip(matrices, biases, strict=True):
            for i, j in cells:
                cells[i, j] = cell(
                    weights, cells[i, j], cells.get((i - 1, j), edge), cells.get((i, j - 1), edge)
                )
        return torch.stack([torch.cat(pair, 1) for pair in cells.values()])

    recurrent = [torch.cat(list(matrix[:, WIDTH:]), 1) for matrix in matrices]

    def hand_tuned() -> Pair:
        """Input products are lifted, and each layer goes by diagonals. For that, columns are reversed."""
        below = source_words[:, None], target_words.flip(0)[None]
        for matrix, bias, joint in zip(matrices, biases, recurrent, strict=True):
            inputs = (x @ w[:WIDTH] + b for x, w, b in zip(below, matrix, bias, strict=True))
            cells = torch.cat(torch.broadcast_tensors(*inputs), 3)
            above, left = torch.zeros_like(target_words), torch.zeros_like(source_words)
            for offset in range(side - 1, -side, -1):
                wave = cells.diagonal(offset).permute(2, 0, 1)
                down, along = above[max(offset, 0) :][: len(wave)], left[max(-offset, 0) :][: len(wave)]
                wave.copy_((torch.cat([down, along], 2) @ joint).add_(wave).tanh_())
                down[:], along[:] = wave.chunk(2, 2)
            below = cells.chunk(2, 3)
        return below

    tuned = Peer(hand_tuned, lambda pair: _by_row(torch.cat(pair, 3).flip(1).flatten(0, 1)))
    return Workload(lambda *pair: fr.map(grid, *pair), (sources, targets), Peer(pytorch, _by_row), tuned)


def _sequences(batch: int, length: int) -> tuple[Jagged, Tensor]:
    """The same tokens as rows, and as [T, B, W]."""
    by_time = torch.randn(length, batch, WIDTH)
    return Jagged.from_lengths(_by_row(by_time), [length] * batch), by_time


def _by_row(by_time: Tensor) -> Tensor:
    return by_time.transpose(0, 1).flatten(0, 1)

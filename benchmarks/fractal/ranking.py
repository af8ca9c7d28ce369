"""Requests with movielens-small's history lengths. Each workload gives a score for each candidate."""

import random
from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import rnn

from jagrank.kernels import Jagged, jagged_attention, segment_mean
from jagrank.kernels import fractal as fr
from jagrank.kernels.fractal.elements import List

from .. import datasets
from ..timing import Peer
from .workload import Size, Workload

WIDTH, CANDIDATES, LONGEST_HISTORY, LONGEST_VISIT = 64, 100, 200, 16
SCALE = WIDTH**-0.5


def target_attention(size: Size) -> Workload | None:
    """DIN's attention: a small network weighs each pair of a candidate and an event."""
    if (requests := _requests(size)) is None:
        return None
    hidden, out = nn.Linear(4 * WIDTH, 36), torch.randn(36)

    def relevance(event: Tensor, item: Tensor) -> Tensor:
        return hidden(torch.cat([event, item, event - item, event * item], -1)).relu() @ out

    def score(history: List, candidate: Tensor) -> Tensor:
        weights = fr.softmax(fr.map(lambda event: relevance(event, candidate), history))
        return fr.reduce("sum", fr.map(torch.mul, weights, history)) @ candidate

    (events, is_event), (items, _) = map(_padded, requests)

    def pytorch() -> Tensor:
        logits = relevance(*torch.broadcast_tensors(events[:, None], items[:, :, None]))
        weights = logits.masked_fill(~is_event[:, None], -torch.inf).softmax(2)
        return ((weights @ events) * items).sum(2).flatten()

    of_event, of_item, of_difference, of_product = hidden.weight.chunk(4, 1)
    of_event, of_item = of_event + of_difference, of_item - of_difference

    def hand_tuned() -> Tensor:
        """A candidate folds into the layer's weights, so all pairs of a request are one unpadded product."""
        found = []
        for history, candidates in zip(requests[0].unbind(), items, strict=True):
            matrices = torch.addcmul(of_event, candidates[:, None], of_product).flatten(0, 1)
            units = functional.linear(
                history, matrices, functional.linear(candidates, of_item, hidden.bias).flatten()
            )
            found.append((units.relu_().view(len(history), len(candidates), -1) @ out).softmax(0).T @ history)
        return torch.linalg.vecdot(torch.stack(found), items).flatten()

    return Workload(_for_each_candidate(score), requests, pytorch, hand_tuned)


def dot_product_attention(size: Size) -> Workload | None:
    """Target attention of the kind that PyTorch has a fused kernel for."""
    if (requests := _requests(size)) is None:
        return None
    histories, candidates = requests
    query, key, value = (nn.Linear(WIDTH, WIDTH) for _ in range(3))

    def score(history: List, candidate: Tensor) -> Tensor:
        weights = fr.softmax(fr.map(lambda event: query(candidate) @ key(event) * SCALE, history))
        return fr.reduce("sum", fr.map(lambda w, event: w * value(event), weights, history)) @ candidate

    (events, is_event), (items, _) = _padded(histories), _padded(candidates)

    def pytorch() -> Tensor:
        return _padded_attention(query(items), key(events), value(events), is_event, items)

    def hand_tuned() -> Tensor:
        q = candidates.with_values(query(candidates.values)[:, None])
        k, v = (histories.with_values(layer(histories.values)[:, None]) for layer in (key, value))
        return torch.linalg.vecdot(jagged_attention(q, k, v).values[:, 0], candidates.values)

    return Workload(_for_each_candidate(score), requests, pytorch, hand_tuned)


def dien(size: Size) -> Workload | None:
    """A GRU over the history; then, for each candidate, attention and a gated GRU over all of it."""
    if (requests := _requests(size)) is None:
        return None
    histories, candidates = requests
    gru, zeros = nn.GRU(WIDTH, WIDTH, batch_first=True), torch.zeros(WIDTH)
    query, read, recall = (
        nn.Linear(WIDTH, WIDTH),
        nn.Linear(WIDTH, 3 * WIDTH),
        nn.Linear(WIDTH, 3 * WIDTH, False),
    )

    def augru(state: Tensor, interest: Tensor, attention: Tensor) -> Tensor:
        update, proposal = _gates(read(interest), recall(state))
        return state.lerp(proposal, update * attention)

    def score(history: List, candidate: Tensor) -> Tensor:
        interests = fr.scan(lambda state, event: _gru_step(gru, state, event), history, zeros)
        attention = fr.softmax(fr.map(lambda interest: interest @ query(candidate), interests))
        return (
            fr.fold(lambda state, step: augru(state, *step), fr.zip(interests, attention), zeros) @ candidate
        )

    (events, is_event), (items, _) = _padded(histories), _padded(candidates)

    def attend(interests: Tensor, items: Tensor, is_event: Tensor) -> Tensor:
        """[B, T, C, 1]. It is zero over the padding, where the state then stays as it is."""
        return (
            (interests @ query(items).mT).masked_fill_(~is_event[..., None], -torch.inf).softmax(1)[..., None]
        )

    def pytorch() -> Tensor:
        interests, state = gru(events)[0], torch.zeros_like(items)
        for interest, attention in zip(
            interests.unbind(1), attend(interests, items, is_event).unbind(1), strict=True
        ):
            state = augru(state, interest[:, None], attention)
        return (state * items).sum(2).flatten()

    lengths, order = histories.lengths.sort(descending=True)
    packed = rnn.pack_padded_sequence(events[order], lengths.cpu(), batch_first=True)
    sorted_items, sorted_mask, running = items[order], is_event[order], packed.batch_sizes.tolist()

    def hand_tuned() -> Tensor:
        """Longest first, so that the batch shrinks; input products are lifted; steps work in place."""
        interests = gru(packed)[0]
        attention = attend(rnn.pad_packed_sequence(interests, batch_first=True)[0], sorted_items, sorted_mask)
        inputs = (gate[:, None].split(running) for gate in read(interests.data).chunk(3, 1))
        to_reset, to_update, to_proposal = recall.weight.T.chunk(3, 1)
        states = torch.zeros_like(sorted_items)
        for t, (count, x_reset, x_update, x_proposal) in enumerate(zip(running, *inputs, strict=True)):
            state = states[:count]
            reset = (state @ to_reset).add_(x_reset).sigmoid_()
            update = (state @ to_update).add_(x_update).sigmoid_().mul_(attention[:count, t])
            state.lerp_(torch.addcmul(x_proposal, reset, state @ to_proposal).tanh_(), update)
        return torch.linalg.vecdot(states, sorted_items)

    return Workload(
        _for_each_candidate(score),
        requests,
        pytorch,
        Peer(hand_tuned, lambda x: x[order.argsort()].flatten()),
    )


def visits(size: Size) -> Workload | None:
    """Request > visit > event: pool each visit, run a GRU over the visits, and attend to its states."""
    if (requests := _requests(size)) is None:
        return None
    flat, candidates = requests
    sizes = [_visit_sizes(length, seed) for seed, length in enumerate(flat.lengths.tolist())]
    histories = fr.FractalTensor.from_lengths(
        flat.values, list(map(len, sizes)), [n for row in sizes for n in row]
    )
    embed, query = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU()), nn.Linear(WIDTH, WIDTH)
    gru, zeros = nn.GRU(WIDTH, WIDTH, batch_first=True), torch.zeros(WIDTH)

    def score(history: List, candidate: Tensor) -> Tensor:
        pooled = fr.map(lambda visit: fr.reduce("mean", fr.map(embed, visit)), history)
        states = fr.scan(lambda state, visit: _gru_step(gru, state, visit), pooled, zeros)
        weights = fr.softmax(fr.map(lambda state: state @ query(candidate) * SCALE, states))
        return fr.reduce("sum", fr.map(torch.mul, weights, states)) @ candidate

    (events, is_visit), (is_event, _) = (_padded(histories.with_values(x)) for x in _padded(histories.values))
    items, _ = _padded(candidates)

    def pytorch() -> Tensor:
        pooled = (embed(events) * is_event[..., None]).sum(2) / is_event.sum(2, keepdim=True).clamp(min=1)
        states = gru(pooled)[0]
        return _padded_attention(query(items), states, states, is_visit, items)

    places = is_visit.flatten().nonzero()[:, 0]

    def hand_tuned() -> Tensor:
        pooled = segment_mean(histories.values.with_values(embed(flat.values)))
        padded = pooled.new_zeros(is_visit.numel(), WIDTH).index_copy_(0, places, pooled)
        states = gru(padded.unflatten(0, is_visit.shape))[0].flatten(0, 1).index_select(0, places)
        q, k = (
            candidates.with_values(query(candidates.values)[:, None]),
            histories.with_values(states[:, None]),
        )
        return torch.linalg.vecdot(jagged_attention(q, k, k).values[:, 0], candidates.values)

    return Workload(_for_each_candidate(score), (histories, candidates), pytorch, hand_tuned)


def _for_each_candidate(score: Callable[[List, Tensor], Tensor]) -> Callable[[List, List], List]:
    def request(history: List, candidates: List) -> List:
        return fr.map(lambda candidate: score(history, candidate), candidates)

    return lambda histories, candidates: fr.map(request, histories, candidates)


def _requests(size: Size) -> tuple[Jagged, Jagged] | None:
    lengths = datasets.lengths("movielens-small", size.batch, LONGEST_HISTORY // size.shorten)
    if lengths is None:
        return None
    counts = [CANDIDATES // size.shorten] * size.batch
    histories, candidates = (Jagged.from_lengths(torch.randn(sum(n), WIDTH), n) for n in (lengths, counts))
    return histories, candidates


def _visit_sizes(events: int, seed: int) -> list[int]:
    choose, edges = random.Random(seed), [0]
    while edges[-1] < events:
        edges.append(min(edges[-1] + choose.randint(1, LONGEST_VISIT), events))
    return [stop - start for start, stop in pairwise(edges)]


def _padded(rows: Jagged) -> tuple[Tensor, Tensor]:
    """[B, N, ...], and [B, N] that is true where there is an entry."""
    padded = rnn.pad_sequence(list(rows.unbind()), batch_first=True)
    return padded, torch.arange(padded.shape[1], device=padded.device) < rows.lengths[:, None]


def _padded_attention(q: Tensor, k: Tensor, v: Tensor, is_key: Tensor, items: Tensor) -> Tensor:
    """[B * C], each item's dot product with what its query finds. q, items: [B, C, W]; k, v: [B, N, W]."""
    found = functional.scaled_dot_product_attention(q[:, None], k[:, None], v[:, None], is_key[:, None, None])
    return (found[:, 0] * items).sum(2).flatten()


def _gates(from_input: Tensor, from_state: Tensor) -> tuple[Tensor, Tensor]:
    """A GRU's update gate and proposed state, [..., W], from its two products [..., 3 W]."""
    x_reset, x_update, x_proposal = from_input.chunk(3, -1)
    h_reset, h_update, h_proposal = from_state.chunk(3, -1)
    return (x_update + h_update).sigmoid(), torch.tanh(
        x_proposal + (x_reset + h_reset).sigmoid() * h_proposal
    )


def _gru_step(gru: nn.GRU, state: Tensor, x: Tensor) -> Tensor:
    w_x, w_h, b_x, b_h = gru.all_weights[0]
    keep, proposal = _gates(functional.linear(x, w_x, b_x), functional.linear(state, w_h, b_h))
    return proposal.lerp(state, keep)

"""The head: from a candidate's signals to its logits.

It is the sum of a linear part, a small network and boosted trees. The last two may be empty.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ...kernels.jit import cached_jit, subroutine
from ...kernels.jit.simd import LANES, Array, load, maximum, minimum, splat, store, where
from ...kernels.jit.tiles import affine, clear, transpose, whole_vectors

LIMIT = 5.0  # the network sees a signal as at most so many deviations from its mean
LEAF = 0  # in place of a child
_TILE = 128  # candidates at a time, one to a lane
MOST_SCORE = 1e9  # in size. The reply's writer trusts that


def _nothing(*shape: int, dtype: type = np.float32) -> np.ndarray:
    return np.zeros(shape, dtype)


class Layers(NamedTuple):
    """Each matrix is [outputs, inputs + 1], with the bias last. The hidden layers are rectified."""

    standard: np.ndarray = _nothing(2, 0)  # each signal's mean, and one over its deviation
    first: np.ndarray = _nothing(0, 1)
    second: np.ndarray = _nothing(0, 1)
    readout: np.ndarray = _nothing(0, 1)


class Trees(NamedTuple):
    """A tree's nodes are numbered from 1, children before their parent."""

    offsets: np.ndarray = _nothing(1, dtype=np.int32)  # [trees + 1], into the nodes
    labels: np.ndarray = _nothing(0, dtype=np.int32)  # [trees]
    links: np.ndarray = _nothing(0, 3, dtype=np.int32)  # [nodes, 3]: the signal, and the low and high child
    values: np.ndarray = _nothing(
        0, 3
    )  # [nodes, 3]: the highest low signal, and each child's value if a leaf


class Head(NamedTuple):
    linear: np.ndarray  # [labels, signals + 1] float32
    layers: Layers = Layers()
    trees: Trees = Trees()

    @staticmethod
    def blank(labels: int, signals: int) -> Head:
        """One that gives zeros, for gathering the signals that a head is then fitted on."""
        return Head(np.zeros((labels, signals + 1), np.float32))

    def logits(self, signals: np.ndarray) -> np.ndarray:
        """[C, labels] from [C, signals] float32."""
        logits = np.empty((len(signals), len(self.linear)))
        if not _run(logits, signals, self.linear, self.layers, self.trees):
            raise FloatingPointError("the model gave a score that is huge or not a number")
        return logits

    def with_added(self, weights: Sequence[float]) -> Head:
        """A head that reads a further signal for each weight, and adds their weighted sum to its logits."""
        count = len(weights)
        before_bias, layers = [-1] * count, self.layers
        if len(layers.first):
            standard = np.pad(layers.standard, ((0, 0), (0, count)))
            layers = layers._replace(standard=standard, first=np.insert(layers.first, before_bias, 0, 1))
        return Head(np.insert(self.linear, before_bias, weights, 1), layers, self.trees)

    def check(self, labels: int, signals: int) -> None:
        """Compiled code trusts these arrays, so a damaged file must not get that far."""
        (standard, first, second, readout), (offsets, owners, links, values) = self.layers, self.trees
        expected = (
            (2, signals),
            (len(first), signals + 1),
            (len(second), len(first) + 1),
            (labels, len(second) + 1),
        )
        sizes = np.diff(offsets)
        if not (
            self.linear.shape == (labels, signals + 1)
            and (not len(first) or (standard.shape, first.shape, second.shape, readout.shape) == expected)
            and (offsets[0], len(sizes), links.shape, values.shape)
            == (0, len(owners), *[(offsets[-1], 3)] * 2)
            and (sizes > 0).all()
            and ((owners >= 0) & (owners < labels)).all()
            and ((links >= 0) & (links < [signals, *[sizes.max(initial=0) + 1] * 2])).all()
            and all(np.isfinite(array).all() for array in (self.linear, *self.layers, values))
        ):
            raise ValueError("its head is damaged")


@partial(cached_jit, nogil=True)
def _run(logits: Array, signals: Array, linear: Array, layers: Layers, trees: Trees) -> bool:
    """Returns whether every logit is sane. The reply's writer trusts that."""
    count, width = signals.shape
    tallest = max(width, len(layers.first), len(layers.second))
    for tree in range(len(trees.labels)):
        tallest = max(tallest, trees.offsets[tree + 1] - trees.offsets[tree])
    # Rows a power of two apart would compete for a few cache sets.
    tiles = np.empty((3, whole_vectors(tallest) + 1, _TILE + 16), np.float32)
    totals, sane = np.empty((len(linear), _TILE), np.float32), True
    for start in range(0, count, _TILE):
        size = min(_TILE, count - start)
        tile, total = tiles[:, :, : whole_vectors(size)], totals[:, : whole_vectors(size)]
        transpose(tile[0], signals[start : start + size], 1.0)
        affine(total, linear, tile[0], False)
        if len(trees.labels):
            _add_trees(total, trees, tile[0], tile[1])
        if len(layers.first):
            _add_layers(total, layers, tile)
        for candidate in range(size):
            for label in range(len(linear)):
                logits[start + candidate, label] = total[label, candidate]
                sane &= abs(total[label, candidate]) < MOST_SCORE
    return sane


@subroutine
def _add_layers(total: Array, layers: Layers, tile: Array) -> None:
    for signal in range(layers.standard.shape[1]):
        mean, factor = layers.standard[0, signal], layers.standard[1, signal]
        for lane in range(0, tile.shape[2], LANES):
            standard = (load(tile, (0, signal, lane)) - mean) * factor
            store(tile, (1, signal, lane), minimum(maximum(standard, splat(-LIMIT)), splat(LIMIT)))
    for matrix in layers.first, layers.second:
        affine(tile[2], matrix, tile[1], False)
        for unit in range(len(matrix)):
            for lane in range(0, tile.shape[2], LANES):
                store(tile, (1, unit, lane), maximum(load(tile, (2, unit, lane)), splat(0)))
    affine(total, layers.readout, tile[1], True)


@subroutine
def _add_trees(total: Array, trees: Trees, x: Array, below: Array) -> None:
    """Every node is computed for every lane, from the leaves up, which needs no branch and no gather."""
    clear(below[: LEAF + 1])
    for tree in range(len(trees.labels)):
        first, nodes = trees.offsets[tree], trees.offsets[tree + 1] - trees.offsets[tree]
        for node in range(nodes):
            link, value = trees.links[first + node], trees.values[first + node]
            signal, low, high = link[0], link[1], link[2]
            threshold, if_low, if_high = splat(value[0]), splat(value[1]), splat(value[2])
            for lane in range(0, x.shape[1], LANES):
                sides = load(below, (high, lane)) + if_high, load(below, (low, lane)) + if_low
                store(below, (node + 1, lane), where(threshold < load(x, (signal, lane)), sides[0], sides[1]))
        label = trees.labels[tree]
        for lane in range(0, x.shape[1], LANES):
            store(total, (label, lane), load(total, (label, lane)) + load(below, (nodes, lane)))

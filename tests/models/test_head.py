"""The served head and its loss, against the libraries that train it."""

import lightgbm
import numpy as np
import pytest
import torch

from jagrank.models.scoring.head import LIMIT, Head, Layers
from jagrank.models.training.head.objective import Rows, derivatives
from jagrank.models.training.head.trees import as_arrays

SIGNALS, LABELS = 19, 2


def normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize("candidates", [1, 17, 128, 300])
def test_layers_give_what_numpy_gives(candidates):
    def through(matrix, x):
        return x @ matrix[:, :-1].T + matrix[:, -1]

    signals, linear = 4 * normal(0, candidates, SIGNALS), normal(1, LABELS, SIGNALS + 1)
    layers = Layers(normal(2, 2, SIGNALS), normal(3, 33, SIGNALS + 1), normal(4, 7, 34), normal(5, LABELS, 8))
    hidden = ((signals - layers.standard[0]) * layers.standard[1]).clip(-LIMIT, LIMIT).astype(float)
    for matrix in layers.first, layers.second:
        hidden = through(matrix, hidden).clip(0)
    expected = through(linear, signals) + through(layers.readout, hidden)
    np.testing.assert_allclose(Head(linear, layers).logits(signals), expected, rtol=1e-4, atol=1e-3)


def test_trees_give_what_lightgbm_gives_even_on_their_thresholds():
    signals = normal(0, 500, SIGNALS).round(1) + 10  # LightGBM rounds what is next to zero
    settings = {"num_leaves": 9, "boost_from_average": False, "verbosity": -1, "num_threads": 1}
    boosters = [
        lightgbm.train(
            settings, lightgbm.Dataset(signals, (signals[:, label] - 10) * (signals[:, 5] - 10)), 12
        )
        for label in range(LABELS)
    ]
    forests = [[tree["tree_structure"] for tree in x.dump_model()["tree_info"]] for x in boosters]
    head = Head(np.zeros((LABELS, SIGNALS + 1), np.float32), trees=as_arrays(forests, [1, 0.5]))
    head.check(LABELS, SIGNALS)
    on_thresholds = np.full((len(head.trees.values), SIGNALS), head.trees.values[:, :1])
    for rows in signals, on_thresholds, np.nextafter(on_thresholds, np.float32(99)):
        expected = np.stack([x.predict(rows.astype(float)) for x in boosters], 1) * [1, 0.5]
        np.testing.assert_allclose(head.logits(rows), expected, atol=1e-5)


@pytest.mark.parametrize("is_value", [False, True])
@pytest.mark.parametrize("sizes", [[1, 1, 1], [3, 1, 6, 2]])
def test_the_trees_descend_the_loss_that_the_layers_do(sizes, is_value):
    logits, outcomes = normal(0, sum(sizes)), (normal(1, sum(sizes)) > 0).astype(np.float32)
    offsets = np.cumsum([0, *sizes])
    rows = Rows(logits[:, None], outcomes[:, None], np.zeros(len(logits), int), offsets, (is_value,))

    def loss(x):
        return len(x) * rows.loss(x[:, None])[0]

    first, second = derivatives(logits, outcomes, offsets, is_value)
    x = torch.from_numpy(logits)
    np.testing.assert_allclose(first, torch.autograd.functional.jacobian(loss, x), atol=1e-5)
    np.testing.assert_allclose(second, torch.autograd.functional.hessian(loss, x).diagonal(), atol=1e-5)

"""The parts of next-item training, each against a plain calculation."""

import numpy as np
import pytest
import torch

from jagrank.models.catalogue.describer import Descriptions, Tags
from jagrank.models.scoring.batch import end_to_end
from jagrank.models.signals.factors import company, ease
from jagrank.models.signals.neighbours import RANGES, Neighbours
from jagrank.models.signals.retriever import Blend
from jagrank.models.signals.source import Candidates
from jagrank.models.signals.sources.likeness import Likeness
from jagrank.models.signals.sources.network import TERM
from jagrank.models.signals.sources.related import Related
from jagrank.models.training.head.listwise import fit_head
from jagrank.models.training.head.shortlists import Shortlists
from jagrank.models.training.options import TrainOptions
from jagrank.models.training.sequences.plans import Plan, Shape
from jagrank.models.training.sequences.softmax import Spans, mean_log_total, plain_mean_log_total
from jagrank.models.training.sequences.steps import Negatives

SIZE = 30
HISTORIES = [np.random.default_rng(n).integers(SIZE - 1, size=n) for n in (1, 7, 60, 25)]
BATCH = *end_to_end(HISTORIES), *end_to_end([np.arange(SIZE)] * len(HISTORIES))


def spans_of(history):
    ages = np.arange(len(history))[::-1]
    return np.stack([ages == 0, 0.7**ages * (ages < 10), 0.95**ages * (ages < 40)])


def signals_of(source):
    out = np.zeros((len(BATCH[2]), 4), np.float32)
    source.read(out, 1, Candidates(*BATCH, network=None, retriever=None, requests=()))
    assert not out[:, 0].any()
    return out[:, 1:].reshape(len(HISTORIES), SIZE, 3).transpose(0, 2, 1)


def dense(table):
    matrix = np.zeros((SIZE, SIZE))
    matrix[table.sources(), table.rows] = table.strengths
    return matrix


@pytest.mark.parametrize(("users", "items", "width"), [(1, 1, 1), (150, 300, 20), (64, 129, 128)])
def test_the_fused_softmax_agrees_with_the_plain_one_in_value_and_gradients(users, items, width):
    torch.manual_seed(0)
    inputs = [torch.randn(shape, requires_grad=True) for shape in ((users, width), (items, width), (users,))]
    random, biases = np.random.default_rng(0), torch.randn(items)
    hidden = Spans(random.integers(items, size=50), *np.sort(random.integers(users + 1, size=(2, 50)), 0))
    found, expected = (
        (loss := total(*inputs, biases, hidden), *torch.autograd.grad(loss, inputs))
        for total in (mean_log_total, plain_mean_log_total)
    )
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("count", [5, 40, 500])
def test_the_negatives_estimate_a_sum_over_all_items_without_bias(count):
    random = np.random.default_rng(0)
    frequencies, values = random.zipf(1.5, 100) - 1, random.random(100)
    draws = [Negatives(frequencies, count).draw(random) for _ in range(1_000)]
    sums = [values[items] @ np.exp(biases) for items, biases in draws]
    assert np.mean(sums) == pytest.approx(values[frequencies > 0].sum(), rel=0.05 if count < 100 else 1e-5)
    assert all(len(items) <= count and frequencies[items].all() for items, _ in draws)


@pytest.mark.parametrize("name", RANGES)
def test_each_range_of_neighbours_matches_dense_counting(name):
    pairs, counts = np.zeros((SIZE, SIZE)), np.bincount(BATCH[0], minlength=SIZE).clip(1)
    for history in HISTORIES:
        for distance, (after, before) in enumerate(RANGES[name].T, 1):
            np.add.at(pairs, (history[:-distance], history[distance:]), after)
            np.add.at(pairs, (history[distance:], history[:-distance]), before)
    pairs = pairs * (1 - np.eye(SIZE)) / counts[:, None] ** 0.5 / counts**0.25
    table = Neighbours.of(*BATCH[:2], np.ones(len(BATCH[0]), bool), SIZE, SIZE, RANGES[name])
    expected = [np.log1p(spans_of(history) @ pairs[history] / 0.05) for history in HISTORIES]
    np.testing.assert_allclose(signals_of(Related(table)), expected, rtol=1e-4)


def test_ease_regresses_each_item_on_the_others():
    met = np.array([np.isin(np.arange(SIZE), history) for history in HISTORIES], float)
    others = met[:, 1:]
    weights = np.linalg.solve(others.T @ others + 200 * np.eye(SIZE - 1), others.T @ met[:, 0])
    assert weights.max() > 0
    np.testing.assert_allclose(dense(ease(*BATCH[:2], SIZE, SIZE))[1:, 0] / 30, weights.clip(0), atol=1e-5)


def test_items_that_keep_the_same_company_lie_close_though_they_never_met():
    random, groups = np.random.default_rng(0), np.arange(600).reshape(6, 100)
    items, offsets = end_to_end([random.choice(groups[n % 6], 6) for n in range(1_500)])
    items[::97] = random.integers(600, size=len(items[::97]))
    vectors = company(table := Neighbours.of(items, offsets, np.ones(len(items), bool), 601, 100))
    cosines, strangers = vectors[1:] @ vectors[0], ~np.isin(np.arange(1, 601), table.rows[: table.offsets[1]])
    assert cosines[:99][strangers[:99]].mean() > cosines[99:].mean() + 0.15
    assert not vectors[600].any()


def test_likeness_is_a_mean_cosine_for_trained_and_new_items_alike():
    vectors = np.random.default_rng(0).standard_normal((SIZE, 32), np.float32)
    vectors[-4:] = 0  # those that have not been given one
    likeness = Likeness.of(vectors[:20].copy())
    for rows in np.array([20]), np.arange(21, SIZE - 4):
        likeness = likeness.with_new_items(
            "text", rows, Descriptions(*[Tags.of([[]] * len(rows))] * 2, vectors[rows]), np.empty(0)
        )
    expected = [spans_of(x) / spans_of(x).sum(1, keepdims=True) @ vectors[x] @ vectors.T for x in HISTORIES]
    np.testing.assert_allclose(signals_of(likeness), expected, atol=1e-4)


def test_a_rare_word_in_common_counts_for_more_than_a_common_one():
    words = Tags.of([[0, 1], [0, 2], [1, 2], []])
    vectors = Descriptions(Tags.of([[]] * 4), words).likenesses(np.array([3, 4, 4], np.float32))["words"]
    assert vectors[0] @ vectors.T == pytest.approx([1, 9 / 25, 16 / 5 / 32**0.5, 0])


@pytest.mark.parametrize(("count", "term"), [(400, 0.0), (1_000, 1.0)])
def test_the_head_finds_the_true_weights_and_keeps_only_what_earns(count, term):
    torch.manual_seed(0)
    signals, truth = torch.randn(count, 20, 17), torch.zeros(17)
    truth[0], truth[TERM], truth[-1] = 1, term, 0.8
    chosen = (signals @ truth).softmax(1).multinomial(1)[:, 0]
    lists = Shortlists(np.arange(count), np.zeros((count, 20), int), signals, torch.zeros(count, 20), chosen)
    fitted = fit_head(lists, Blend(term=1), {"noise": slice(11, 14), "useful": slice(14, 17)}, seed=0)
    assert (fitted.sources, fitted.with_term, bool(len(fitted.head.layers.first))) == (
        ["useful"],
        *[bool(term)] * 2,
    )
    assert fitted.worth["useful"] > 0.1 > fitted.worth["noise"]
    assert abs(lists.loss(fitted.lists.scores(fitted.head)) - lists.loss(signals @ truth)) < 0.06 * count


@pytest.mark.parametrize(
    ("shape", "flags", "size"),
    [
        ((10_000, 500, 300), {}, (64, 2)),
        ((200_000, 20_000, 10_000), {}, (128, 1)),
        ((2_000_000, 5_000, 3_000), {}, (128, 2)),
        ((200_000, 20_000, 10_000), {"effort": "quick"}, (64, 1)),
        ((200_000, 20_000, 10_000), {"width": 32, "layers": 3}, (32, 3)),
        ((200_000, 20_000, 10_000), {"arch": "dien"}, (64, 2)),
    ],
)
def test_the_size_follows_the_log_unless_it_is_given(shape, flags, size):
    options = Plan.suited_to(Shape(*shape), TrainOptions(**flags)).options
    assert (options.width, options.layers) == size

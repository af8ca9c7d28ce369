"""What an event means: its sign, its time and its weight."""

import numpy as np
import pytest

from jagrank.models import InputError, Ranker, train
from jagrank.models.logs.inputs import read_inputs
from jagrank.models.signals.clock import TrafficClock
from jagrank.models.training.verdict import if_senseless

pd = pytest.importorskip("pandas")
pytest.importorskip("duckdb")

START, DAY = 1_500_000_000, 86_400
QUICK = {"progress": False, "epochs": 3, "effort": "quick"}


def read(rows, columns="user,item,timestamp,action", **flags):
    return read_inputs(pd.DataFrame(rows, columns=columns.split(",")), None, None, None, flags)


def rows_with(values, count=40):
    return [(f"u{n % 8}", f"i{n}", START + 60 * n, values[n % len(values)]) for n in range(count)]


@pytest.mark.parametrize(
    ("column", "values", "dislikes"),
    [
        ("rating", [5, 4, 3, 2.5, 0.5], {"2.5", "0.5"}),
        ("rating", [10, 7, 5, 4, 0], {"4", "0"}),
        ("rating", [4, 5], set()),
        ("event_type", [1, 2, 4], set()),
        (
            "action",
            ["play", "Skipped", "removeFromCart", "is_hate", "return_visit"],
            {"Skipped", "removeFromCart", "is_hate"},
        ),
    ],
)
def test_the_default_dislikes(column, values, dislikes):
    found = read(rows_with(values), f"user,item,timestamp,{column}")
    assert (set(found.log.dislikes), found.doubts) == (dislikes, [])
    assert read(rows_with(values), f"user,item,timestamp,{column}", dislikes="none").log.dislikes == ()


def test_a_negative_quantity_is_a_return():
    columns = "user,item,timestamp,Quantity"
    assert read(rows_with([2, 1, 6, -1]), columns).log.summary()["actions"] == {"return": 10}
    assert read(rows_with([2, 1, 6, -1]), columns, dislikes="none").log.action_names == []


@pytest.mark.parametrize(
    ("column", "values", "flags", "advice"),
    [
        ("label", [0, 1], {}, "--label label.*--dislikes none"),
        ("relevance", [0, 1, 2], {}, "--action-col relevance.*--value relevance.*--dislikes none"),
        ("action", ["impression", "click"], {}, "--shown-action impression.*--target-actions"),
        ("action", [0, 1], {}, "--dislikes 0.*--dislikes none"),
        ("rating", [1, 1, 1, 1, 2, 9], {}, "--dislikes 1,2.*--dislikes none"),
        ("action", ["shown", "shown", "left", "right"], {"shown_action": "shown"}, "--label"),
        ("skipped", [0, 1], {"label": "skipped"}, "worst items first"),
        ("action", ["play", "skip"], {"dislikes": "skipp"}, "no action or label 'skipp'"),
    ],
)
def test_training_stops_where_a_log_has_two_readings(column, values, flags, advice, tmp_path):
    with pytest.raises(InputError, match=advice):
        train(
            pd.DataFrame(rows_with(values), columns=["user", "item", "timestamp", column]), tmp_path, **flags
        )


def test_a_dislike_is_never_the_label_to_rank_by():
    reactions = ["skip"] * 6 + ["pause"] * 3 + ["play"]
    rows = [(*row[:3], action) for row in rows_with(reactions) for action in ("shown", row[3])]
    assert read(rows, shown_action="shown").log.labels == ("play", "pause", "skip")
    chosen = read(rows, shown_action="shown", label="skip,pause")
    assert (chosen.log.labels, chosen.events.action_names) == (("pause", "skip"), ["play"])


@pytest.mark.parametrize("ahead", [365 * DAY, 15 * 365 * DAY])
def test_a_stray_date_does_not_end_the_log(ahead):
    found = read([*rows_with(["view"]), ("u0", "i0", START + ahead, "view")])
    assert found.log.moments.max() == START + 60 * 39 and "Set aside 1 event" in found.warnings["strays"]


@pytest.fixture(scope="module")
def returns(tmp_path_factory):
    """Each shopper buys in one aisle, whose first product mostly comes back. `dud` is only returned."""
    random, rows = np.random.default_rng(0), []
    for user in range(240):
        for step, number in enumerate(random.integers(10, size=8)):
            moment, item = START + 600 * user + 10 * step, f"{user % 4}-{number}"
            rows += [(user, item, moment, "view"), (user, item, moment + 1, "purchase")]
            rows += [(user, item, moment + 2, "return")] * int(
                random.random() < (0.8 if number == 0 else 0.05)
            )
        rows += [(user, "dud", moment + 3, "return")] * (user % 3 == 0)
    log = pd.DataFrame(rows, columns=["user", "item", "timestamp", "action"])
    with train(log, tmp_path_factory.mktemp("returns"), **QUICK) as ranker:
        yield ranker


def scores(ranker, history, **fields):
    return {one.item: one.score for one in ranker.rank(history, top_k=100, **fields).items}


def test_a_return_never_lifts_its_item(returns):
    bought = [{"item": item, "action": "purchase"} for item in ("1-3", "1-4")]
    for history in [], bought:
        before = scores(returns, history)
        assert min(before, key=before.get) == "dud" or history
        for item in "1-4", "1-0", "2-5", "dud":
            assert scores(returns, [*history, {"item": item, "action": "return"}])[item] < before[item]


def test_an_unknown_action_is_no_click(returns, news):
    clicks = Ranker.load(news / "model")
    for ranker, (first, second) in (returns, ("1-3", "2-4")), (clicks, ("article-200", "article-201")):
        assert scores(ranker, [first, {"item": second, "action": "hover"}]) == scores(ranker, [first])
        assert scores(ranker, [first, second]) != scores(ranker, [first])


def test_a_negative_weight_gives_the_expected_sum(returns):
    plain = {one.item: one for one in returns.rank(["1-3"], top_k=100).items}
    weighted = scores(returns, ["1-3"], weights={"purchase": 1, "return": -3})
    for item, one in plain.items():
        expected = np.exp(min(0, one.score)) * (one.actions["purchase"] - 3 * one.actions["return"])
        assert weighted[item] == pytest.approx(expected, abs=1e-5)
    assert plain["1-0"].actions["return"] > plain["1-5"].actions["return"]
    assert list(weighted.values()) == sorted(weighted.values(), reverse=True)


@pytest.mark.parametrize("seed", range(5))
def test_traffic_time_skips_silences_whatever_the_order_within_a_run(seed):
    random = np.random.default_rng(seed)
    pauses = np.where(random.random(3_000) < 0.04, 1e6, random.integers(20, size=3_000))
    moments, clock = START + pauses.cumsum(), TrafficClock.new((600, 5))
    times = clock.advance(moments)
    np.testing.assert_allclose(np.diff(times), np.where(pauses > 600, 5, pauses)[1:])
    late = random.permutation(np.arange(2_900, 3_000))
    np.testing.assert_allclose(clock.advance(moments[late]), times[late])


def test_a_backlog_fades_as_usual_after_a_stray_fact():
    clock, backlog = TrafficClock.new((600, 5)), START + 60.0 * np.arange(500)
    clock.advance(np.array([START, START + 1e8]))
    np.testing.assert_array_equal(clock.advance(backlog), backlog)
    assert clock.newest == backlog[-1]


def test_damage_in_one_slice_of_time_is_found():
    random, cases = np.random.default_rng(0), np.arange(1_200)

    def refusal(damaged):
        leads = random.normal(0.1 * ~damaged, 0.15)
        return if_senseless(
            lambda among: {"lead": leads[among].mean()}, cases % 97, cases, cases < 900, cases >= 900
        )

    assert [refusal(cases < 0) for _ in range(20)] == [None] * 20
    assert all(
        "may be damaged" in refusal((cases >= start) & (cases < start + 300)) for start in (0, 300, 600)
    )

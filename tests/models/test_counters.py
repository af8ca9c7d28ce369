"""Live counters: true counts, the same in any order of arrival, in bounded memory."""

import math
import random
from dataclasses import replace

import numpy as np
import pytest

from jagrank.models import Ranker
from jagrank.models.catalogue.vocabulary import keys_of
from jagrank.models.feed import Erased, Labelled, Shown, user_key
from jagrank.models.signals.counters import live
from jagrank.models.signals.counters.layout import Capacities
from jagrank.models.signals.counters.live import LiveCounters
from jagrank.models.signals.counters.visitor import Visitor
from jagrank.models.strings import Strings

pytest.importorskip("duckdb")

ITEMS = [f"article-{n}" for n in range(150, 170)] + ["new-1", "new-2"]
USERS = [user_key(name) for name in ("reader-1", "ada", "bo")]
START, NOW, PHONE = 1_800_000_000, 1_804_480_000, {"device": "phone"}


@pytest.fixture(scope="module")
def model(news):
    return Ranker.load(news / "model").model


def traffic(seed, slates=300):
    """Moments are coarse, so that some slates share one. No user reaches a quota."""
    choose, facts = random.Random(seed), []
    for moment, user in choose.sample(
        [(START + 30_000 * n, user) for n in range(150) for user in USERS], slates
    ):
        items, context = choose.sample(ITEMS, 6), choose.choice([PHONE, {}])
        facts.append(Shown(user, moment, items, context))
        facts += [Labelled(user, moment, item, "clicked", context) for item in items[: choose.randrange(4)]]
    return sorted(facts, key=lambda fact: fact.moment)


def counted(model, facts, **changes):
    counters = LiveCounters(replace(model.stages.counters.layout, **changes), model.vocabulary)
    counters.state.clock.pace[:] = 1e18, 0  # no pause is a silence
    counters.follow(facts)
    return counters


def signals(counters, model, user):
    ids, codes = Strings.of(ITEMS), np.array(counters.layout.codes(PHONE))
    reading = counters.read(Visitor(user, NOW, codes), keys_of(ids), model.vocabulary.find(ids))
    return dict(zip(counters.names, reading.signals.T, strict=True))


def assert_same(found, expected):
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], atol=1e-5, err_msg=name)


def test_decayed_counts_are_those_of_a_plain_sum(model):
    facts = traffic(0)
    found = signals(counted(model, facts), model, USERS[0])
    shows = [(item, fact.moment) for fact in facts if isinstance(fact, Shown) for item in fact.items]
    labels = [(fact.item, fact.moment) for fact in facts if isinstance(fact, Labelled)]
    for scale, rate in enumerate(model.stages.counters.layout.fixed.rates):
        for kind, rows in ("shows", shows), ("labels", labels):
            sums = [sum(math.exp(rate * (then - NOW)) for x, then in rows if x == item) for item in ITEMS]
            np.testing.assert_allclose(found[f"item: {kind} {scale}"], np.log1p(sums), atol=1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_the_order_of_arrival_changes_no_signal(model, seed):
    facts = traffic(seed)
    in_order, shuffled = counted(model, facts), counted(model, random.Random(seed).sample(facts, len(facts)))
    for user in USERS:
        assert_same(signals(shuffled, model, user), signals(in_order, model, user))


def test_a_snapshot_carries_on_as_the_counters_would(model):
    facts, restored = traffic(0), counted(model, [])
    restored.restore(counted(model, facts[:400]).contents())
    restored.follow(facts[400:])
    whole = counted(model, facts)
    assert_same(signals(restored, model, USERS[1]), signals(whole, model, USERS[1]))
    assert sorted(restored.newcomers().values()) == ["new-1", "new-2"]


def test_an_erased_user_looks_like_a_stranger(model):
    counters = counted(model, [*traffic(0), Erased(USERS[1], np.inf)])
    assert_same(signals(counters, model, USERS[1]), signals(counters, model, user_key("stranger")))
    assert signals(counters, model, USERS[2])["repeats: shows"].all()


def test_a_flood_of_ids_takes_no_more_room_and_the_newest_still_count(model, monkeypatch):
    monkeypatch.setattr(live, "MAX_NEWCOMERS", 100)
    counters = counted(model, [], capacities=Capacities(200, 50, 100, 300, 100))
    room = counters.most_bytes()
    for n in range(2_000):
        user, items = user_key(f"u{n % 700}"), [f"i{n}", f"j{n}"]
        counters.follow(
            [Shown(user, START + n, items, PHONE), Labelled(user, START + n, items[0], None, PHONE)]
        )
    counters.follow([Shown(USERS[1], NOW, ["new-2"], PHONE)])
    assert counters.most_bytes() == room and counters.size_bytes() < room + 2_000
    assert len(counters.newcomers()) <= 102
    found = signals(counters, model, USERS[1])
    for name in "item: shows 4", "repeats: shows":
        assert np.expm1(found[name]).round().tolist() == [0] * (len(ITEMS) - 1) + [1]

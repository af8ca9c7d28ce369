"""The live catalogue in one process: stored items, rules, similar items and explanations."""

import json
import operator
import random
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

from jagrank.models import Ranker, RequestError
from jagrank.models.catalogue import editor
from jagrank.models.feed import Labelled, Shown, user_key
from jagrank.models.requests.rank import RANK
from jagrank.models.requests.ranking import RankedItem
from jagrank.models.scoring import resolve, shortlist
from jagrank.models.scoring.stages import Stages
from jagrank.models.signals.newcomers import with_event
from jagrank.service.commands.shop import ITEMS, shoppers

IDS = [item[0] for item in ITEMS]
TENT = {"item": "sku-9", "name": "Pro tent, orange", "attributes": {"department": "camping", "style": "Pro"}}
HISTORIES = [[item for item, _, _ in own] for own in shoppers(60, seed=5)]
ORDERS = {"lt": operator.lt, "lte": operator.le, "gt": operator.gt, "gte": operator.ge}


@pytest.fixture
def ranker(shop):
    return Ranker.load(shop / "model", history_cache_mb=8)


def scores(ranking):
    return {found.item: found.score for found in ranking.items}


def ids(ranking):
    return [found.item for found in ranking.items]


def values(attributes, name):
    value = attributes.get(name, [])
    return value if isinstance(value, list) else [value]


def passes(attributes, filter):
    """The manual's rules, written out plainly."""

    def holds(own, test, operand):
        if test in ORDERS:
            return any(ORDERS[test](value, operand) for value in own)
        return any(value in operand for value in own) == (test == "in")

    return all(
        any(passes(attributes, option) for option in tests)
        if name == "any"
        else all(
            holds(values(attributes, name), *pair)
            for pair in (tests if isinstance(tests, dict) else {"in": [tests]}).items()
        )
        for name, tests in filter.items()
    )


def ruled(everything, records, filter, boosts, max_per, top_k):
    found = [
        (score + sum(x["by"] for x in boosts if passes(records[item], x["filter"])), item)
        for item, score in everything.items()
        if passes(records[item], filter)
    ]
    listed, tally = {}, Counter()
    for score, item in sorted(found, key=lambda pair: -pair[0]):
        own = [(name, value) for name in max_per for value in values(records[item], name)]
        if len(listed) < top_k and all(tally[key] < max_per[key[0]] for key in own):
            listed[item] = score
            tally.update(own)
    return listed


def drawn_attributes(choose):
    drawn = {
        "brand": f"b{int(choose.paretovariate(0.7)) % 40}",
        "price": choose.randrange(1, 200) / 2,
        "tags": choose.sample("uvwxyz", choose.randrange(4)),
        "stocked": choose.random() < 0.8,
    }
    return {name: value if choose.random() < 0.9 else None for name, value in drawn.items()}


def drawn_filter(choose, depth=0):
    tests = {
        "brand": choose.choice(["b1", {"in": ["b2", "b7", "nobody"]}, {"not_in": ["b1"]}, "b31"]),
        "price": {choose.choice(list(ORDERS)): choose.randrange(100), "lte": choose.randrange(40, 100)},
        "tags": choose.choice(["u", {"not_in": ["v", "w"]}, {"in": ["x", "y"], "not_in": ["u"]}]),
        "stocked": choose.random() < 0.8,
        "any": [drawn_filter(choose, depth + 1) for _ in range(2 * (depth < 1))] or [{}],
    }
    return dict(choose.sample(list(tests.items()), choose.randrange(3)))


@pytest.mark.parametrize("kind", ["history", "no history", "similar", "cached", "index", "impressions"])
def test_rules_give_what_ranking_everything_and_then_applying_them_would(kind, shop, request, monkeypatch):
    choose, folder = random.Random(kind), request.getfixturevalue("news") if kind == "impressions" else shop
    ranker = Ranker.load(folder / "model", cache_rows=100 if kind == "cached" else None)
    if not ranker.counters:  # the blend draws the shortlist, so only its scores are sure to be the best
        stages = Stages.blended(ranker.model.stages.retriever, ranker.model.stages.outputs.actions)
        ranker = Ranker(replace(ranker.model, stages=stages), ranker.version, ranker.scorer.table)
    if kind == "index":
        pytest.importorskip("faiss")
        ranker.scorer.shortlister.index = ranker.scorer.build_index()
    monkeypatch.setattr(editor, "_SPARE_RECORDS", 0)
    known = ranker.model.vocabulary.ids.tolist() + [f"new-{n}" for n in range(30)]
    records = {item: {} for item in known}
    named = [{"item": item, "name": ITEMS[23 * n][1]} for n, item in enumerate(known[-30:])]  # or they tie
    for _ in range(4):  # often enough for old records to be cleared away
        changes = [
            {"item": item, "attributes": drawn_attributes(choose)} for item in known if choose.random() < 0.9
        ]
        ranker.add_items(changes + named)
        for change in changes:
            merged = records[change["item"]] | change["attributes"]
            records[change["item"]] = {name: value for name, value in merged.items() if value is not None}
    ranker.add_items([{"item": item, "hidden": True} for item in known[::7]])
    # A small shortlist, which the rules must get past. An impression version's is too rough for that.
    if kind != "impressions":
        monkeypatch.setattr(resolve, "SHORTLIST", 100)
    monkeypatch.setattr(shortlist, "_GROUP", 2)

    for turn in range(40):
        asked = {"history": [*choose.sample(known[:-30], 3), known[-1]], "exclude_seen": False}
        asked = {"similar": {"similar_to": known[turn]}, "no history": {}}.get(kind, asked)
        everything = scores(ranker.rank(candidates=known, **asked))
        assert set(everything) == set(known) - set(known[::7]) - {asked.get("similar_to")}
        rules = {
            "filter": drawn_filter(choose),
            "boosts": [
                {"filter": drawn_filter(choose), "by": choose.uniform(-3, 6)} for _ in range(turn % 3)
            ],
            "max_per": dict(choose.sample([("brand", 1), ("tags", 3), ("stocked", 4)], choose.randrange(3))),
            "top_k": 10,
        }
        some = choose.sample(list(everything), 100)
        for candidates in None, some:
            expected = ruled({x: everything[x] for x in candidates or everything}, records, **rules)
            found = scores(ranker.rank(candidates=candidates, **asked, **rules))
            if kind in ("no history", "impressions"):  # these have ties, which may go either way
                assert all(passes(records[item], rules["filter"]) for item in found)
                if rules["max_per"]:
                    continue
                found, expected = list(found.values()), list(expected.values())
            assert found == pytest.approx(expected, abs=1e-4), rules


def test_an_item_merges_and_goes_back_to_what_the_version_says(ranker):
    trained = ranker.item("pro-tent-red")
    assert trained == TENT | {"item": "pro-tent-red", "name": "Pro tent, red", "hidden": False}
    ranker.add_items([{"item": "pro-tent-red", "attributes": {"price": 5, "style": None}}])
    ranker.add_items([{"item": "pro-tent-red", "name": 'The "red" one', "attributes": {"sizes": [1, "XL"]}}])
    assert ranker.item("pro-tent-red")["attributes"] == {
        "department": "camping",
        "price": 5,
        "sizes": [1, "XL"],
    }
    job = ranker.resolve(RANK.parse({"history": ["pro-tent-blue"], "filter": {"sizes": "1", "price": 5.0}}))
    (found,) = json.loads(ranker.answer_as_json(job, ranker.scorer.score([job.query])[0]))["items"]
    assert found["name"] == 'The "red" one'
    assert ranker.forget_item("pro-tent-red") and not ranker.forget_item("pro-tent-red")
    assert ranker.item("pro-tent-red") == trained
    with pytest.raises(RequestError, match="no item has the attribute 'price'"):
        ranker.rank(filter={"price": 5})


def test_a_new_item_ranks_by_what_it_resembles_counts_in_histories_and_can_be_forgotten(ranker):
    guitar = {
        "item": "sku-8",
        "name": "Classic guitar",
        "attributes": {"department": "music", "style": "Classic"},
    }
    campers = ["pro-tent-green", "pro-stove-red", "pro-tent-blue"]
    before = scores(ranker.rank(campers, IDS))
    ranker.add_items([TENT, guitar])
    found = scores(ranker.rank(campers, [*IDS, "sku-9", "sku-8"]))
    assert found["sku-9"] > np.quantile(list(before.values()), 0.8)
    # Both get the same allowance for being new. To a camper, the tent is at least ten times as likely.
    assert found["sku-9"] > found["sku-8"] + np.log(10)
    assert {item: found[item] for item in IDS} == pytest.approx(before, abs=1e-4)
    assert ranker.rank(["sku-9"]).history.used == 1
    assert (
        sum(
            ranker.item(x)["attributes"]["department"] == "camping"
            for x in ids(ranker.rank(similar_to="sku-9"))
        )
        > 7
    )
    ranker.forget_item("sku-9")
    assert ranker.item("sku-9") is None
    assert ranker.rank(["sku-9"], ["sku-9"]).items == [RankedItem("sku-9", None)]
    assert "sku-9" not in ids(ranker.rank(campers, top_k=10_000))


def test_a_new_item_gets_a_prior_since_its_counts_are_only_missing(ranker):
    """A copy of any item is, on average, as likely as an item that users choose."""
    ranker.add_items([ranker.item(item) | {"item": f"copy-{item}"} for item in IDS])
    odds = []
    for history in HISTORIES[:30]:
        others = [item for item in IDS if item not in history]
        copies, originals = (ranker.rank(history, [x + item for item in others]).items for x in ("copy-", ""))
        odds.append(sum(np.exp([x.score for x in copies])) / sum(np.exp([x.score for x in originals])))
    shares = (counts := ranker.model.popularity.counts)[counts > 0] / counts.sum()
    usual = np.exp(shares @ np.log(shares))
    # The allowance is one number, fitted on 200 copies before the network learned the held-out events.
    assert 0.5 < np.mean(odds) / (len(IDS) * usual) < 2


def test_the_history_cache_never_keeps_a_new_items_old_vector(ranker, shop):
    history, fresh = ["sku-9"] * 20, Ranker.load(shop / "model")
    ranker.add_items([{"item": "sku-9", "name": "Classic guitar"}])
    before = scores(ranker.rank(history, IDS))
    for each in ranker, fresh:
        each.add_items([TENT])
    assert (
        before
        != scores(ranker.rank(history, IDS))
        == pytest.approx(scores(fresh.rank(history, IDS)), abs=1e-4)
    )


def test_its_own_events_lift_a_new_item(ranker):
    ranker.add_items([TENT])
    assert "sku-9" not in ids(ranker.rank(["classic-guitar-red"])) + ids(ranker.rank())
    ranker.catalogue.edit([("sku-9", partial(with_event, ["classic-guitar-red", "never-heard-of"]))] * 200)
    whole = scores(ranker.rank(["classic-guitar-red"]))
    assert scores(ranker.rank(["classic-guitar-red"], ["sku-9"])) == {
        "sku-9": pytest.approx(whole["sku-9"], abs=1e-4)
    }
    assert "sku-9" in ids(ranker.rank())


def test_an_impression_version_reads_a_new_items_attributes_whenever_it_was_stored(news):
    early, late = (Ranker.load(news / "model") for _ in range(2))
    articles = [
        {"item": name, "attributes": {"section": name[:-1]}} for name in ("sport1", "sport2", "living1")
    ]
    moment, user, page = early.counters.newest + 60, user_key("ada"), ["living1", "sport1"]
    facts = [Shown(user, moment, page, {}), Labelled(user, moment, "sport1", None, {})]
    early.add_items(articles)
    for ranker in early, late:
        ranker.counters.follow(facts)
    asked = {"user": "ada", "candidates": ["sport2", "unlisted"], "explain": True}
    assert len(set(scores(late.rank(**asked)).values())) == 1
    late.add_items(articles)
    assert late.rank(**asked) == early.rank(**asked)
    job = late.resolve(RANK.parse(asked))
    assert job.query.visitor.signals[
        :, late.counters.names.index("attributes: section, share of history")
    ].tolist() == [
        pytest.approx(1 / 3),
        0,
    ]
    assert job.explained.items == ["sport1"]
    assert "sport2" in ids(late.rank(user="ada", top_k=500))


def test_similar_items_are_the_nearest_by_cosine_without_itself(ranker):
    vectors, vocabulary = torch.nn.functional.normalize(ranker.model.vectors), ranker.model.vocabulary
    cosines, rows = (vectors @ vectors[vocabulary.rows(["pro-tent-red"])[0]]).topk(6)
    expected = dict(zip(np.array(vocabulary.ids.tolist())[rows[1:]], cosines[1:].tolist(), strict=True))
    assert scores(ranker.rank(similar_to="pro-tent-red", top_k=5)) == pytest.approx(expected, abs=1e-4)


def test_an_explanation_names_what_lowers_the_score_most(ranker):
    for history in [own for own in HISTORIES if 3 < len(set(own)) <= 16][:8]:
        ranking = ranker.rank(history, top_k=3, explain=True, boosts=[{"filter": {"style": "Pro"}, "by": 1}])
        for found in ranking.items:

            def score(kept, item=found.item):
                return ranker.rank(kept, [item]).items[0].score

            drops = {gone: score(history) - score([x for x in history if x != gone]) for gone in history}
            matters = max(0.05, 0.2 * max(drops.values()))
            assert len(found.because) == min(3, sum(drop > matters for drop in drops.values()))
            assert [drops[item] for item in found.because] == pytest.approx(
                sorted(drops.values(), reverse=True)[: len(found.because)], abs=1e-4
            )
    assert ranker.rank(top_k=1, explain=True).items[0].because == []
    assert any(found.because for found in ranker.rank(IDS[:100], explain=True).items)


def test_a_folder_of_format_1_says_that_it_has_no_attributes_and_takes_stored_ones():
    ranker = Ranker.load(Path(__file__).parents[1] / "formats" / "4c5d73c" / "transformer")
    with pytest.raises(RequestError, match=r"has no attributes.*POST /v1/items"):
        ranker.rank(filter={"brand": "acme"})
    ranker.add_items([{"item": item, "attributes": {"brand": "acme"}} for item in ("sku-5", "brand-new")])
    assert set(ids(ranker.rank(["007"], filter={"brand": "acme"}))) == {"sku-5", "brand-new"}


def test_dates_are_ordered_and_an_unknown_candidate_passes_only_not_in(ranker):
    ranker.add_items(
        [{"item": x, "attributes": {"since": f"2026-0{n + 1}-15"}} for n, x in enumerate(IDS[:3])]
    )
    named = [*IDS[:4], "unknown"]
    assert set(ids(ranker.rank([], named, filter={"since": {"gte": "2026-02-15T00:00:00Z"}}))) == set(
        IDS[1:3]
    )
    assert set(ids(ranker.rank([], named, filter={"since": {"not_in": ["2026-01-15"]}}))) == set(named[1:])


def nested(depth):
    return {"any": [nested(depth - 1)]} if depth else {}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (
            {"filter": {"colour": "red"}},
            "filter: no item has the attribute 'colour'; the attributes are depart",
        ),
        ({"filter": {"style": ["Pro"]}}, r'filter.style: for any of several values, write \{"in"'),
        ({"filter": {"style": None}}, "filter.style: must be a string, a number or a boolean"),
        ({"filter": {"style": {"like": "P%"}}}, "filter.style: unknown field 'like'"),
        ({"filter": {"style": {"lt": "Pro"}}}, "filter.style.lt: must be a number or an ISO 8601 date"),
        ({"filter": {"style": {"in": None}}}, "filter.style.in: must be a list"),
        ({"filter": nested(4)}, "nested at most 4 deep"),
        ({"filter": {"any": [{"style": "Pro"}] * 64}}, "at most 64 entries"),
        ({"filter": {"style": {"in": [1] * 6_000, "not_in": [2] * 6_000}}}, "10,000 listed values"),
        ({"boosts": [{"filter": {}, "by": 1}] * 17}, "at most 16 boosts"),
        ({"boosts": [{"filter": {}, "by": float("inf")}]}, r"boosts\[0\].by: must be a number"),
        ({"boosts": [{"by": 1}]}, r"boosts\[0\].filter: must be a JSON object"),
        ({"max_per": {"style": 0}}, "max_per.style: must be a whole number"),
        ({"max_per": {"colour": 1}}, "max_per: no item has"),
        ({"similar_to": "nothing"}, "similar_to: 'nothing' is not in the catalogue"),
        ({"similar_to": IDS[0], "history": IDS[:1]}, "cannot go with `history`"),
        ({"explain": True, "top_k": 1_001}, "at most 1,000 items may be explained"),
    ],
)
def test_a_bad_rule_names_its_cause(fields, message, ranker):
    with pytest.raises(RequestError, match=message):
        ranker.rank(**fields)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"name": 5}, "name: must be a string"),
        ({"attributes": {"a": {"b": 1}}}, "attributes.a: must be a string"),
        ({"attributes": {"a": [[1]]}}, r"attributes.a\[0\]: must be"),
        ({"attributes": {"a": float("nan")}}, "attributes.a: must be"),
        ({"attributes": {"a": "\ud800"}}, "valid Unicode"),
        ({"attributes": {"a": [0] * 257}}, "at most 256 values"),
        ({"attributes": {"any": 1}}, "cannot name an attribute"),
        ({"attributes": {"a": "x" * 40_000}}, "may take 32,768"),
        ({"attributes": dict.fromkeys(map(str, range(127)), 1)}, "would have 129 attributes"),
    ],
)
def test_a_bad_item_names_its_cause_and_changes_nothing(change, message, ranker):
    with pytest.raises(RequestError, match=message):
        ranker.add_items([TENT, {"item": "other"} | change])
    assert ranker.item("sku-9") is None


def test_the_shortlist_holds_nearly_all_that_the_head_likes_best(ranker, monkeypatch):
    best = [set(ids(ranker.rank(history))) for history in HISTORIES[:40]]
    assert best[0] == set(ids(ranker.rank(HISTORIES[0], IDS, top_k=10)))  # a small catalogue is scored whole
    monkeypatch.setattr(resolve, "SHORTLIST", 300)
    found = [set(ids(ranker.rank(history))) for history in HISTORIES[:40]]
    assert np.mean([len(a & b) for a, b in zip(best, found, strict=True)]) > 9.5

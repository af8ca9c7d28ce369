import math
import random
import re

import numpy as np
import pytest

from jagrank.models import HistoryUse, RankedItem, Ranker, RequestError
from jagrank.models.catalogue.vocabulary import UNKNOWN, Vocabulary, texts_at
from jagrank.models.embeddings import table
from jagrank.models.requests.rank import RANK
from jagrank.service.commands.shop import ITEMS, shoppers

pytestmark = pytest.mark.gpu
IDS = [item for item, *_ in ITEMS]
A, B, C, D = IDS[:4]


def random_bodies(count, seed=0):
    choose = random.Random(seed)
    for events in shoppers(count, seed):
        history = [dict(zip(("item", "action", "timestamp"), event, strict=True)) for event in events]
        history = choose.choice([history, history, [event[0] for event in events], []])
        yield {
            "history": history,
            "candidates": choose.choice([None, [], choose.sample(IDS, 30), [*IDS[:9], "new"]]),
        }


def scores(ranking):
    return {item.item: item.score for item in ranking.items}


def test_a_score_does_not_depend_on_batch_mates_other_candidates_or_the_cache(shop, ranker):
    bodies, cached = list(random_bodies(40)), Ranker.load(shop / "model", cache_rows=50)
    for body, batched in zip(bodies, cached.rank_all(map(RANK.parse, bodies)), strict=True):
        assert scores(batched) == pytest.approx(scores(ranker.rank(**body)), abs=1e-4)
        for item in batched.items[:1]:
            assert ranker.rank(body["history"], [item.item]).items[0].score == pytest.approx(
                item.score, abs=1e-4
            )
    assert cached.scorer.table.stats().evictions > 0


def test_the_catalogue_is_ranked_like_all_items_as_candidates(ranker, monkeypatch):
    monkeypatch.setattr(table, "CHUNK_ROWS", 77)
    for body in random_bodies(6, seed=1):
        best = [item.item for item in ranker.rank(body["history"]).items]
        found, expected = (ranker.rank(body["history"], c, exclude=best[:3], top_k=10) for c in (None, IDS))
        assert [item.score for item in found.items] == pytest.approx(
            [i.score for i in expected.items], abs=1e-4
        )
        assert [item.item for item in found.items[:7]] == best[3:]
    assert len(ranker.rank([A], top_k=10_000, exclude=[B]).items) == len(IDS) - 1


def test_items_come_once_best_first_with_unknown_ones_last(ranker):
    ranking = ranker.rank([A, "gone"], ["new", B, C, B, 7, D], exclude=[D])
    assert ranking.items[2:] == [RankedItem("new", None), RankedItem("7", None)]
    assert {item.item: item.name for item in ranking.items[:2]} == {
        item: name for item, name, *_ in ITEMS[1:3]
    }
    assert ranking.items[0].score > ranking.items[1].score
    assert (ranking.model_version, ranking.history) == (2, HistoryUse(used=1, unknown=1, truncated=0))
    assert ranker.rank([A], []).items == []


def test_no_history_gives_the_popular_items_and_ties_keep_their_order(shop, ranker):
    log = [line.split(",")[1] for line in (shop / "events.csv").read_text().splitlines()[1:]]
    assert [log.count(item.item) for item in ranker.rank().items] == sorted(map(log.count, IDS))[:-11:-1]
    unseen = [item for item in reversed(IDS) if item not in log][:5]
    assert list(scores(ranker.rank([], unseen))) == unseen


def test_old_events_go_in_blocks_but_still_count_as_seen(ranker):
    history = IDS[:33]
    ranking = ranker.rank(history, IDS[:40], exclude_seen=True)
    assert ranking.history == HistoryUse(used=29, unknown=0, truncated=4)
    assert scores(ranking) == pytest.approx(scores(ranker.rank(history[4:], IDS[33:40])), abs=1e-4)


def test_times_order_the_history_however_they_are_spelled(ranker):
    def rank(*events):
        return scores(ranker.rank([{"item": item, "timestamp": time} for item, time in events], IDS[:20]))

    plain = rank((A, 1_700_000_000), (B, 1_700_000_060))
    assert rank((B, "2023-11-14T23:14:20+01:00"), (A, 1_700_000_000_000)) == plain
    assert rank((A, "2023-11-14 22:13:20"), (B, "1700000060")) == plain
    assert rank((A, 1_700_000_000), (B, 1_800_000_000)) != plain
    assert rank((B, 1_700_000_060), (A, None)) == rank((B, None), (A, None))


def test_weights_add_the_log_of_the_expected_value(ranker):
    history = [{"item": A, "action": "cart"}]
    weighted = scores(ranker.rank(history, IDS[:20], weights={"purchase": 5, "cart": 1}))
    for item, score, _, actions, *_ in ranker.rank(history, IDS[:20]).items:
        assert sum(actions.values()) == pytest.approx(1, abs=1e-5)
        assert weighted[item] == pytest.approx(
            score + math.log(5 * actions["purchase"] + actions["cart"]), abs=1e-3
        )
    assert list(weighted.values()) == sorted(weighted.values(), reverse=True)


@pytest.mark.parametrize(
    ("body", "start"),
    [
        ([], "body: must be a JSON object"),
        ({"histroy": []}, "body: unknown field 'histroy'"),
        ({"history": "abc"}, "history: must be a list"),
        ({"history": [A, 1.5]}, "history[1]: an id must be"),
        ({"history": [{"item": True}]}, "history[0].item"),
        ({"history": [{"item": A, "ts": 1}]}, "history[0]: unknown field 'ts'"),
        ({"history": [{"item": A, "action": [1]}]}, "history[0].action"),
        ({"history": [{"item": A, "timestamp": 10**400}]}, "history[0].timestamp"),
        ({"candidates": [A, ""]}, "candidates[1]: an id must have 1 to 256 bytes"),
        ({"candidates": ["é" * 129]}, "candidates[0]: an id must have 1 to 256 bytes"),
        ({"exclude": [A] * 10_001}, "exclude: may hold at most 10,000"),
        ({"top_k": 0}, "top_k"),
        ({"exclude_seen": "yes"}, "exclude_seen"),
        ({"timestamp": "noon"}, "timestamp"),
        ({"weights": {"cart": "much"}}, "weights['cart']"),
        ({"weights": {"cart": 0}}, "weights: at least one"),
        (
            {"weights": {"like": 1}},
            "weights: 'like' is not predicted; this model predicts cart, purchase, view",
        ),
    ],
)
def test_a_mistake_names_its_field(ranker, body, start):
    with pytest.raises(RequestError, match=f"^{re.escape(start)}"):
        ranker.resolve(RANK.parse(body))


def test_the_vocabulary_agrees_with_a_dict():
    choose = random.Random(0)
    ids = list({"".join(choose.choices("07a\0é😀", k=choose.randint(1, 6))): None for _ in range(3_000)})
    vocabulary = Vocabulary.of(ids[:1_000])
    assert vocabulary.rows(ids).tolist() == [*range(1_000), *[UNKNOWN] * (len(ids) - 1_000)]
    assert texts_at(vocabulary.ids, np.arange(999, -1, -1)) == ids[999::-1]

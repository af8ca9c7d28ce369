"""One user, or one stray event, changes little for everyone else."""

import time
from collections import Counter
from contextlib import closing

import numpy as np

from jagrank.models.catalogue.vocabulary import UNKNOWN, keys_of
from jagrank.models.feed import ANONYMOUS, REPEATED
from jagrank.models.signals.counters.visitor import Visitor
from jagrank.models.stores import open_store
from jagrank.models.strings import Strings
from tests.servers import serving

READERS = [f"reader-{n}" for n in range(12)]
CANDIDATES = [f"article-{n}" for n in range(330, 390)]


def tops(server):
    replies = (server.rank(user=user, candidates=CANDIDATES, top_k=10).json() for user in READERS)
    return [[one["item"] for one in reply["items"]] for reply in replies]


def counted(server, item):
    counters = server.service.versions.live.counters
    visitor = Visitor(ANONYMOUS, counters.newest, np.zeros(1, np.int64))
    (signals,) = counters.read(visitor, keys_of(Strings.of([item])), np.array([UNKNOWN])).signals
    return [round(np.expm1(signals[counters.names.index(f"item: {kind} 4")])) for kind in ("shows", "labels")]


def test_a_bot_counts_as_a_few_users_also_once_it_is_erased(news, location):
    moment = 1_736_000_000
    with serving(news / "model", store=location) as server:
        event = {"user": "bot", "item": "a", "timestamp": moment}
        server.post("/v1/events", json={"events": [event] * 500}).raise_for_status()
        slates = [{"id": n, "user": "bot", "items": ["b"], "timestamp": moment + n} for n in range(50)]
        clicks = [{"user": "bot", "item": "b", "impression": n} for n in range(0, 50, 2)]
        server.post("/v1/impressions", json={"impressions": slates}).raise_for_status()
        server.post("/v1/events", json={"events": clicks[:3]}).raise_for_status()
        assert (counted(server, "a"), counted(server, "b")) == ([0, 3], [5, 3])
        server.post("/v1/events", json={"events": clicks[3:5]}).raise_for_status()
        assert counted(server, "b") == [5, 3]
        server.delete("/v1/users/bot/events").raise_for_status()
    with closing(open_store(location, news)) as store:
        keys = Counter(fact.user for fact in store.feed(0, 1_000).facts)
    assert (keys[ANONYMOUS], keys[REPEATED]) == (3 + 5 + 5, 497 + 45)


def test_an_invented_id_is_not_proposed_until_it_is_shown(news, tmp_path):
    def proposed():
        return "invented" in [one["item"] for one in server.rank(user="ada", top_k=1_000).json()["items"]]

    with serving(news / "model", store=str(tmp_path / "store.db")) as server:
        server.post("/v1/events", json={"events": [{"user": n, "item": "invented"} for n in range(200)]})
        assert not proposed()
        server.post("/v1/impressions", json={"impressions": [{"id": 1, "user": "bo", "items": ["invented"]}]})
        assert proposed()


def test_one_event_today_moves_nobody_else_and_a_future_time_is_its_arrival(news, tmp_path):
    with serving(news / "model", store=str(tmp_path / "store.db")) as server:
        before, event = tops(server), {"user": "ada", "item": "article-1", "timestamp": time.time() + 1e7}
        server.post("/v1/events", json={"events": [event]}).raise_for_status()
        assert tops(server) == before
        assert server.get("/v1/users/ada/events").json()["events"][0]["timestamp"] <= time.time()

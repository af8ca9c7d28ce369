"""What a feed needs: paging, logins, deleted events, new users, exploration, explanations and pipelines."""

import json
import random
import shutil
import subprocess
import sys
import threading
import time
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from jagrank.models import Ranker
from jagrank.models.stores import open_store
from jagrank.service import Client
from tests.servers import JAGRANK, eventually, serving
from tests.stores import contents

ARTICLES = [f"article-{n}" for n in range(100, 160)]


def visit(client, user, id, item):
    client.add_impressions([{"id": id, "user": user, "items": [item, ARTICLES[0]]}])
    client.add_events([{"user": user, "item": item, "impression": id, "id": f"click-{item}"}])


def test_fifty_pages_never_repeat_across_two_servers_and_a_restart(shop, location):
    seen = []
    for _ in range(2):
        with serving(shop / "model", store=location) as one, serving(shop / "model", store=location) as other:
            for server in [one, other] * 12 + [one]:
                page = [x["item"] for x in server.rank(user="ada", exclude_shown=3_600).json()["items"]]
                shown = {"id": len(seen), "user": "ada", "items": page}
                server.post("/v1/impressions", json={"impressions": [shown]}).raise_for_status()
                seen += page
    assert len(set(seen)) == len(seen) == 500


def test_a_merge_moves_everything_once_and_an_erasure_takes_it_along(news, location):
    with serving(news / "model", store=location) as server, Client(server.url) as client:
        visit(client, "anon-7", "s1", ARTICLES[1])
        visit(client, "ada", "s1", ARTICLES[2])
        assert [client.merge_users("anon-7", "ada") for _ in range(2)] == [1, 0]
        assert ([x["item"] for x in client.events("ada")], client.events("anon-7")) == (ARTICLES[1:3], [])
        assert [client.rank(user=user).history.used for user in ("ada", "anon-7")] == [2, 0]
        assert [x.item for x in client.rank([], ARTICLES[:4], user="ada", exclude_shown=60).items] == [
            ARTICLES[3]
        ]

        assert [client.delete_event("ada", f"click-{ARTICLES[2]}") for _ in range(2)] == [True, False]
        assert (len(client.events("ada")), client.rank(user="ada").history.used) == (1, 1)
        client.erase("ada")
        assert client.rank(user="ada").history.used == 0
    assert "anon-7" not in contents(location) and "click-" not in contents(location)


_MERGING = """
import sys
from pathlib import Path
from jagrank.models.stores import open_store
from jagrank.models.stores.store import Event
store = open_store(sys.argv[1], Path())
store.append([("a", Event(f"i{n}", None, 1e9 + n)) for n in range(2_000)])
print(flush=True)
while True:
    store.merge("a", "b")
    store.merge("b", "a")
"""


def test_a_kill_during_a_merge_leaves_it_done_or_not_done(location, tmp_path):
    with subprocess.Popen([sys.executable, "-c", _MERGING, location], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        time.sleep(random.uniform(0.1, 0.3))
        process.kill()
    with closing(open_store(location, tmp_path)) as store:
        assert sorted(len(store.history(user)) for user in "ab") == [0, 2_000]


def test_a_new_users_attributes_count_at_once_and_go_with_an_erasure(news, location):
    header, row, *_ = (news / "readers.csv").read_text().splitlines()
    attributes = dict(list(zip(header.split(","), row.split(","), strict=True))[1:])
    with serving(news / "model", store=location) as server, Client(server.url) as client:
        before = client.rank([], ARTICLES, user="new")
        assert client.add_users([{"user": "new", "attributes": attributes}]) == 1
        assert client.rank([], ARTICLES, user="new") != before
        client.erase("new")
        assert client.rank([], ARTICLES, user="new") == before


def test_exploration_is_seeded_prefers_the_unknown_and_obeys_the_rules(news):
    new = [{"item": f"new-{n}", "attributes": {"kind": "ab"[n % 2]}, "hidden": n == 0} for n in range(20)]
    with Ranker.load(news / "model") as ranker:
        ranker.add_items(new)
        asked = {
            "user": "reader-1",
            "explore": 0.3,
            "exclude": ["new-2"],
            "filter": {"kind": {"not_in": ["b"]}},
        }
        candidates = ARTICLES + [one["item"] for one in new]
        lists = [ranker.rank([], candidates, top_k=10, seed=seed, **asked).items for seed in (*range(20), 0)]
    assert lists[0] == lists[-1] != lists[1]
    assert {sum(bool(one.explored) for one in own) for own in lists} == {3}
    listed = {one.item for own in lists for one in own}
    assert listed.isdisjoint(["new-0", "new-2", *(f"new-{n}" for n in range(1, 20, 2))])
    assert any(one.explored and one.item.startswith("new-") for own in lists for one in own)


@pytest.mark.parametrize("site", ["shop", "news"])
def test_signals_add_up_to_the_score_less_a_common_base(request, site):
    with Ranker.load(request.getfixturevalue(site) / "model") as ranker:
        ids = ranker.model.vocabulary.ids.tolist()
        ranker.add_items([{"item": ids[5], "attributes": {"sale": True}}])
        boosts = [{"filter": {"sale": True}, "by": 2}]
        found = ranker.rank(ids[:3], ids[5:25], boosts=boosts, explain=True).items
    assert np.ptp([one.score - sum(one.signals.values()) for one in found]) < 1e-3
    assert {one.item: one.signals["boosts[0]"] for one in found if one.signals["boosts[0]"]} == {ids[5]: 2}


def test_import_follows_a_pipe_and_a_running_server_counts_it(news, tmp_path):
    model = shutil.copytree(news / "model", tmp_path / "model")
    lines = [
        {"id": "s1", "user": "ada", "items": ARTICLES[:2]},
        {"item": 5},
        {"user": "ada", "item": ARTICLES[1], "impression": "s1"},
    ]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with (
        serving(model) as server,
        subprocess.Popen([*JAGRANK, "import", "-", model], text=True, **pipes) as process,
    ):
        print(*map(json.dumps, lines), sep="\n", file=process.stdin, flush=True)
        eventually(lambda: server.rank(user="ada").json()["history"]["used"] == 1)
        out, errors = process.communicate()
    assert "Stored 1 events and 1 impressions; skipped 1" in out and "Skipped line 2" in errors


def test_a_request_joins_its_callers_trace_with_a_span_for_each_stage(shop, tmp_path, monkeypatch):
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

    spans = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            sent = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
            spans.extend(x for one in sent.resource_spans for scope in one.scope_spans for x in scope.spans)
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Collector) as collector:
        threading.Thread(target=collector.serve_forever).start()
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{collector.server_port}")
        try:
            with serving(shop / "model", store=str(tmp_path / "store.db")) as server:
                reply = server.post(
                    "/v1/rank", json={}, headers={"traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01"}
                )
        finally:
            collector.shutdown()
    stages = {part.split(";")[0].strip() for part in reply.headers["Server-Timing"].split(",")}
    assert {span.name for span in spans if span.trace_id.hex() == "ab" * 16} == {"POST /v1/rank", *stages}

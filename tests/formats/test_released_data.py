"""Model folders and stores that commit 4c5d73c wrote, with its answers. They are never regenerated."""

import csv
import json
import shutil
import subprocess
from pathlib import Path
from urllib.parse import quote, unquote

import pytest

from jagrank.models import Ranker
from tests.servers import JAGRANK, RedisServer, serving

SAMPLES = Path(__file__).with_name("4c5d73c")
ARCHITECTURES = ["transformer", "hstu", "dien"]


def lines_of(text):
    return list(map(json.loads, text.splitlines()))


def roughly(value):
    if isinstance(value, dict):
        return {key: roughly(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(roughly, value))
    return pytest.approx(value, abs=1e-4) if isinstance(value, float) else value


def replies_of(arch):
    return roughly(lines_of((SAMPLES / f"{arch}.jsonl").read_bytes()))


def requests_now():
    """That commit took an unknown action for a plain event. A plain event must still score as it did."""
    return (SAMPLES / "requests.jsonl").read_bytes().replace(b', "action": "no-such-action"', b"")


def jagrank(*arguments):
    finished = subprocess.run([*JAGRANK, *arguments], capture_output=True, timeout=600)
    assert finished.returncode == 0, finished.stderr.decode()
    return finished.stdout


def rows_of(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_a_model_ranks_as_it_did(arch, tmp_path):
    ranker = Ranker.load(shutil.copytree(SAMPLES / arch, tmp_path / "model"))
    requests = lines_of(requests_now())
    assert [ranker.rank(**request).to_dict() for request in requests] == replies_of(arch)


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_a_model_ranks_as_it_did_on_the_command_line(arch, tmp_path):
    folder = shutil.copytree(SAMPLES / arch, tmp_path / "model")
    (tmp_path / "requests.jsonl").write_bytes(requests_now())
    assert lines_of(jagrank("rank", folder, tmp_path / "requests.jsonl")) == replies_of(arch)


@pytest.fixture(params=["sqlite", "redis"])
def store(request, tmp_path):
    """Where a copy of the sample is."""
    if request.param == "sqlite":
        yield str(shutil.copyfile(SAMPLES / "store.db", tmp_path / "store.db"))
    else:
        # With its append-only file on, Redis ignores dump.rdb. But that file may start with a dump.
        shutil.copyfile(SAMPLES / "store.rdb", tmp_path / "appendonly.aof")
        with RedisServer(tmp_path) as server:
            yield server.url


def test_a_store_exports_as_it_did(store, tmp_path):
    jagrank("export", "--store", store, "--out", tmp_path / "export.csv")
    # Some of its events have no time, so the export is marked as exact, and escapes its line break.
    rows = [[unquote(user.removeprefix("'")), *rest] for user, *rest, _ in rows_of(tmp_path / "export.csv")]
    assert rows == rows_of(SAMPLES / "export.csv")


def test_a_store_is_served_as_it_was_and_takes_more(store, tmp_path):
    def events_of(user):
        return server.get(f"/v1/users/{quote(user, safe='')}/events").json()["events"]

    users = json.loads((SAMPLES / "users.json").read_bytes())
    for version in "1", "2":  # only the pin keeps the server from the newer one
        shutil.copytree(SAMPLES / "transformer" / "1", tmp_path / "model" / version)
    with serving(tmp_path / "model", store=store) as server:
        models = server.get("/v1/models").json()
        assert (models["versions"], models["model_version"], models["pinned"]) == ([1, 2], 1, 1)
        for user, then in users.items():
            assert events_of(user) == then["events"]
            ranking = server.rank(user=user, candidates=["sku-10", "007", "sku-5"]).json()
            if user == "007":  # whose action the version does not know, so that it is now ignored
                then["ranking"]["items"] = server.rank(candidates=["sku-10", "007", "sku-5"]).json()["items"]
                ranking["history"] = then["ranking"]["history"]
            assert ranking == roughly(then["ranking"])

        before = users["ada"]["events"]
        repeated, tied = before[-1], before[-1] | {"item": "007", "id": "click-3"}
        reply = server.post("/v1/events", json={"events": [{"user": "ada"} | e for e in (repeated, tied)]})
        assert reply.json() == {"stored": 1, "repeated": 1}
        assert events_of("ada") == [*before, tied]
        assert server.delete("/v1/users/ada/events").json()["erased"] == len(before) + 1
        assert (events_of("ada"), events_of("a/b")) == ([], users["a/b"]["events"])

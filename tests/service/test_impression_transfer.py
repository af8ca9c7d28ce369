"""Impression logs into both stores and out again."""

import io
import time

import duckdb
import pytest

from jagrank.models.logs.options import LogOptions
from jagrank.models.logs.reader import read_log
from jagrank.service.errors import Unavailable
from jagrank.service.stores import open_store
from jagrank.service.stores.store import Event
from jagrank.service.stores.transfer import export_impressions, import_impressions
from tests.service.test_impression_store import KEEP, facts, label, slate

LOG = """page,user,item,time,place,device,click,like
s1,u,b,1700000000,2,phone,1,1
s1,u,a,1700000000,1,phone,0,0
s2,v,a,1700000500.5,1,,1,0
s3,v,a,1700000500.5,1,,1,0
"""
FLAGS = {"label": "click,like", "context": "device", "position_col": "place"}


def log_of(tmp_path, text=LOG, **flags):
    (tmp_path / "in.csv").write_text(text)
    return read_log(tmp_path / "in.csv", LogOptions(**flags))


def read_back(path, exported):
    flags = zip(exported.flags[::2], exported.flags[1::2], strict=True)
    log = read_log(path, LogOptions(**{flag[2:].replace("-", "_"): value for flag, value in flags}))
    log.require_both_values()
    return log


def test_a_log_becomes_impressions_and_events_once(store, tmp_path):
    log = log_of(tmp_path, slate_col="page", **FLAGS)
    assert [import_impressions(log, store, KEEP) for _ in range(2)] == [(3, 0, 0, 4), (0, 3, 0, 0)]
    assert store.history("u") == [Event("b", action, 1_700_000_000, None, "s1") for action in log.labels]
    exported = export_impressions(store, file := io.StringIO(), ["like", "buy"], ["tab"])
    assert file.getvalue().splitlines() == [
        "impression_id,user_id,item_id,timestamp,position,model_version,tab,device,like,buy,click",
        "s1,u,a,1700000000,1,,,phone,0,0,0",
        "s1,u,b,1700000000,2,,,phone,1,0,1",
        "s2,v,a,1700000500.5,1,,,,0,0,1",
        "s3,v,a,1700000500.5,1,,,,0,0,1",
    ]
    assert exported == (3, 4, ["like", "click"], ["tab", "device"], ["buy"], [])


def test_with_no_slate_ids_identical_rows_are_kept_apart_and_known_again(store, tmp_path):
    assert import_impressions(log_of(tmp_path, label="click"), store, KEEP) == (4, 0, 0, 3)
    longer = log_of(tmp_path, LOG + "s4,v,a,1700000500.5,1,,0,0\n", **FLAGS)
    assert import_impressions(longer, store, KEEP) == (1, 4, 0, 1)


def test_slates_too_old_to_keep_leave_their_labels_in_the_history_once(store, tmp_path, monkeypatch):
    log = log_of(tmp_path, slate_col="page", **FLAGS)
    assert import_impressions(log, store, 100) == (2, 0, 1, 4)
    later = time.time() + 200
    monkeypatch.setattr(time, "time", lambda: later)
    store.add_impressions([slate("new", "w", timestamp=1_700_009_000)], 100)
    assert import_impressions(log, store, 100) == (0, 0, 3, 0)
    assert [len(store.history(user)) for user in "uv"] == [2, 2]


def test_a_slate_from_the_future_expires_no_others(store, tmp_path):
    store.add_impressions([slate(timestamp=(now := time.time()))], KEEP)
    log = log_of(tmp_path, f"user,item,time,action\nu,a,{now + 9 * KEEP},seen\n", shown_action="seen")
    assert [import_impressions(log, store, KEEP) for _ in range(2)] == [(1, 0, 0, 0), (0, 1, 0, 0)]
    assert len(list(store.impressions())) == 2


@pytest.mark.parametrize("name", ["out.csv", "o'ut[1].parquet"])
def test_an_export_trains_whatever_collides_and_adds_nothing_to_its_store(store, tmp_path, name):
    ids = ["s", "s ", "NA", "a\nb", "x" * 256, "1.2E+10", "~", f"s~{'0' * 16}", 'é,"']
    context = {"position": "top", "click": "x", "user": "guest", "a,b": 'é,"\n.', "context_position": "1"}
    slates = [slate(id, user, ["a", "b", "a"], context=context) for id in ids for user in "uv"]
    store.add_impressions([*slates, slate("own")], KEEP)
    store.append([label(action=None, impression=id) for id in ids])
    store.append([label("b", action) for action in ("click", "Click", "timestamp", "x,y")])
    before = facts(store)

    exported = export_impressions(store, tmp_path / name)
    assert exported.labels == ["click", "label_Click", "label_timestamp", "x_y"]
    assert exported.flags[-1] == "a_b,context_click,context_position,device,context_context_position,user"
    assert ("timestamp", "label_timestamp") in exported.renamed
    log = read_back(tmp_path / name, exported)
    assert (len(log.users), log.slate_ids[-1], log.outcomes.sum(0).tolist()) == (19, "own", [10, 1, 1, 1])
    assert (import_impressions(log, store, KEEP), facts(store)) == ((0, 19, 0, 0), before)


def test_an_unnamed_label_is_the_first_given_and_parquet_has_types(store, tmp_path):
    store.add_impressions([slate("007")], KEEP)
    store.append([label(action=action, impression="007") for action in (None, "read")])
    export_impressions(store, tmp_path / "out.parquet", ["read"])
    assert duckdb.read_parquet(str(tmp_path / "out.parquet")).fetchall() == [
        ("007", "u", "a", slate().timestamp, 1, 3, "phone", 1),
        ("007", "u", "b", slate().timestamp, 2, 3, "phone", 0),
    ]


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_store_with_no_impressions_exports_no_rows(store, tmp_path, name):
    store.set_pin("x")
    assert export_impressions(store, tmp_path / name) == (0, 0, [], [], ["click"], [])


def test_a_failed_export_leaves_the_last_one(tmp_path):
    (tmp_path / "out.csv").write_text("the last")
    with pytest.raises(Unavailable, match="no store"):
        export_impressions(open_store(None, tmp_path), tmp_path / "out.csv")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("out.csv", "the last")]

"""Impression logs into both stores and out again."""

import io
import time

import duckdb
import pytest

from jagrank.models.errors import StoreError
from jagrank.models.logs.options import LogOptions
from jagrank.models.logs.reader import read_log
from jagrank.models.stores import open_store
from jagrank.models.stores.store import Event
from jagrank.service.transfer.exporting import export_impressions
from jagrank.service.transfer.import_impressions import ImportedImpressions as Imported
from jagrank.service.transfer.import_impressions import import_impressions
from tests.service.test_impression_store import facts, label, slate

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
    assert [import_impressions(log, store) for _ in range(2)] == [Imported(3, 0, 4), Imported(0, 3, 0)]
    assert store.history("u") == [Event("b", action, 1_700_000_000, None, "s1") for action in log.labels]
    exported = export_impressions(store, file := io.StringIO(), ["like", "buy"], ["tab"])
    assert file.getvalue().splitlines() == [
        "impression_id,user_id,item_id,timestamp,position,model_version,tab,device,like,buy,click",
        "s1,u,a,1700000000,1,,,phone,0,0,0",
        "s1,u,b,1700000000,2,,,phone,1,0,1",
        "s2,v,a,1700000500.5,1,,,,0,0,1",
        "s3,v,a,1700000500.5,1,,,,0,0,1",
    ]
    assert exported == (3, 4, ["like", "click"], ["tab", "device"], ["buy"], [], {})


def test_with_no_slate_ids_identical_rows_are_kept_apart_and_known_again(store, tmp_path):
    assert import_impressions(log_of(tmp_path, label="click"), store) == Imported(4, 0, 3)
    longer = log_of(tmp_path, LOG + "s4,v,a,1700000500.5,1,,0,0\n", **FLAGS)
    assert import_impressions(longer, store) == Imported(1, 4, 1)


@pytest.mark.parametrize("slate_col", ["page", None])
def test_a_log_that_has_partly_expired_adds_no_event_and_no_count(store, tmp_path, slate_col):
    def state():
        return [store.history(user) for user in "uv"], list(store.impressions())

    import_impressions(log_of(tmp_path, LOG[: LOG.index("s2")], slate_col=slate_col, **FLAGS), store)
    between = time.time()
    import_impressions(log := log_of(tmp_path, slate_col=slate_col, **FLAGS), store)
    once, fed = state(), store.feed(0, 0).newest
    assert store.expire(between) and state() != once
    assert import_impressions(log, store).labels == 0
    assert (state(), store.feed(0, 0).newest) == (once, fed)


def day(number, clicked, items="ab"):
    rows = (f"1,u,{item},{1_700_000_000 + 86_400 * number},{int(item == clicked)}\n" for item in items)
    return "page,user,item,time,click\n" + "".join(rows)


def labelled_slates(store):
    return [(one.items, [label.item for label in labels]) for one, labels in store.impressions()]


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0)])
def test_days_that_reuse_a_slates_id_stay_apart_however_often_they_come(store, tmp_path, order):
    def import_all():
        logs = [log_of(tmp_path, days[n], slate_col="page", label="click") for n in order]
        return [import_impressions(log, store).labels for log in logs]

    days = day(0, "a"), day(1, "a"), day(2, "c", items="bc")
    expected = [(["a", "b"], ["a"]), (["a", "b"], ["a"]), (["b", "c"], ["c"])]
    assert (import_all(), import_all(), labelled_slates(store)) == ([1, 1, 1], [0, 0, 0], expected)

    exported = export_impressions(store, tmp_path / "out.csv")
    assert import_impressions(read_back(tmp_path / "out.csv", exported), store) == Imported(0, 3, 0)
    store.expire(time.time())
    assert (import_all(), labelled_slates(store), len(store.history("u"))) == ([0, 0, 0], expected, 3)


def test_days_that_are_read_together_stay_apart_too(store, tmp_path):
    (labels := tmp_path / "labels").mkdir()
    (actions := tmp_path / "actions").mkdir()
    for number, clicked in enumerate("ab"):
        (labels / f"{number}.csv").write_text(day(number, clicked))
        # A click may come in the next day's file, before that day's own slate.
        rows = [("a", "seen", 50_000), ("b", "seen", 50_000), ("a", "click", 0) if number else ("", "", 0)]
        rows += [("b", "click", 50_060)] * number
        text = "".join(f"1,u,{item},{act},{1_700_000_000 + 86_400 * number + at}\n" for item, act, at in rows)
        (actions / f"{number}.csv").write_text("page,user,item,action,time\n" + text)
    by_action = read_log(actions, LogOptions(slate_col="page", shown_action="seen"))
    assert by_action.outcomes[:, 0].tolist() == [True, False, False, True]

    log = read_log(labels, LogOptions(slate_col="page", label="click"))
    assert [import_impressions(log, store).added for _ in range(2)] == [2, 0]
    assert labelled_slates(store) == [(["a", "b"], ["a"]), (["a", "b"], ["b"])]


def test_days_in_one_file_stay_apart_but_a_row_dated_by_its_late_click_stays_in_its_slate(tmp_path):
    joined = log_of(tmp_path, day(0, "a") + day(1, "b"), slate_col="page", label="click")
    assert (joined.offsets.tolist(), joined.outcomes[:, 0].tolist()) == (
        [0, 2, 4],
        [True, False, False, True],
    )
    late = log_of(tmp_path, day(0, None, "ab") + day(1, "c", "c"), slate_col="page", label="click")
    assert late.offsets.tolist() == [0, 3]


def test_a_slate_that_was_reported_is_known_in_a_log_with_another_clock(store, tmp_path):
    store.add_impressions([slate("1", timestamp=(now := time.time()))])
    text = f"page,user,item,time,click\n1,u,a,{now - 5 * 3_600},1\n1,u,b,{now - 5 * 3_600},0\n"
    log = log_of(tmp_path, text, slate_col="page", label="click")
    assert import_impressions(log, store) == Imported(0, 1, 1)


@pytest.mark.parametrize("slate_col", ["page", None])
def test_a_slate_from_the_future_is_dated_by_its_arrival_and_known_again(store, tmp_path, slate_col):
    text = f"page,user,item,time,click\n1,u,a,{time.time() + 9 * 86_400},1\n"
    log = log_of(tmp_path, text, slate_col=slate_col, label="click")
    assert [import_impressions(log, store) for _ in range(2)] == [Imported(1, 0, 1), Imported(0, 1, 0)]
    assert store.newest_impression() <= time.time()


@pytest.mark.parametrize("name", ["out.csv", "o'ut[1].parquet"])
def test_an_export_trains_whatever_collides_and_adds_nothing_to_its_store(store, tmp_path, name):
    ids = ["s", "s ", "NA", "a\nb", "x" * 256, "1.2E+10", "~", f"s~{'0' * 16}", 'é,"']
    context = {"position": "top", "click": "x", "user": "guest", "a,b": 'é,"\n.', "context_position": "1"}
    slates = [slate(id, user, ["a", "b", "a"], context=context) for id in ids for user in "uv"]
    store.add_impressions([*slates, slate("own")])
    store.append([label(action=None, impression=id) for id in ids])
    store.append([label("b", action) for action in ("click", "Click", "timestamp", "x,y")])
    before = facts(store)

    exported = export_impressions(store, tmp_path / name)
    assert exported.labels == ["click", "label_Click", "label_timestamp", "x_y"]
    assert exported.flags[-1] == "a_b,context_click,context_position,device,context_context_position,user"
    assert ("timestamp", "label_timestamp") in exported.renamed
    log = read_back(tmp_path / name, exported)
    assert (len(log.users), log.slate_ids[-1], log.outcomes.sum(0).tolist()) == (19, "own", [10, 1, 1, 1])
    assert (import_impressions(log, store), facts(store)) == (Imported(0, 19, 0), before)


def test_an_unnamed_label_is_the_first_given_and_parquet_has_types(store, tmp_path):
    store.add_impressions([slate("007")])
    store.append([label(action=action, impression="007") for action in (None, "read")])
    export_impressions(store, tmp_path / "out.parquet", ["read"])
    assert duckdb.read_parquet(str(tmp_path / "out.parquet")).fetchall() == [
        ("007", "u", "a", slate().timestamp, 1, 3, "phone", 1),
        ("007", "u", "b", slate().timestamp, 2, 3, "phone", 0),
    ]


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_store_with_no_impressions_exports_no_rows(store, tmp_path, name):
    store.change_settings({"pin": "x"})
    assert export_impressions(store, tmp_path / name) == (0, 0, [], [], ["click"], [], {})


def test_a_failed_export_leaves_the_last_one(tmp_path):
    (tmp_path / "out.csv").write_text("the last")
    with pytest.raises(StoreError, match="no store"):
        export_impressions(open_store(None, tmp_path), tmp_path / "out.csv")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("out.csv", "the last")]

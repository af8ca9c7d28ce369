"""Impression logs as trackers and public data sets write them."""

import gzip
import json
from datetime import UTC, datetime
from pathlib import Path

import pytest
import pyzstd

from jagrank.models import InputError
from jagrank.models.logs.inputs import read_inputs

CASES = Path(__file__).parent / "log_cases" / "impressions"
MIND = {"columns": "impression_id,user_id,time,history,impressions", "shown_col": "impressions"}


def read(name, items=None, **flags):
    return read_inputs(CASES / name, items, None, None, flags)


def counts(log):
    return len(log.users), len(log.items), int(log.outcomes.sum())


def history(log, user):
    at = log.user_ids.index(user)
    own = slice(*log.offsets[at : at + 2])
    return [
        (log.item_ids[x], log.action_names[y - 1])
        for x, y in zip(log.items[own], log.actions[own], strict=True)
    ]


@pytest.mark.parametrize(
    ("name", "flags", "expected"),
    [
        ("marked-impressions.tsv", MIND, (12, 48, 12)),
        ("click-not-shown.csv", {"shown_col": "IMPRESSION", "clicked_col": "ITEM_ID"}, (12, 48, 12)),
        ("slates-lost.jsonl", {"shown_action": "view_item_list", "action_col": "event_name"}, (6, 18, 6)),
        ("list-beside-single.csv", {"shown_action": "seen"}, (10, 30, 10)),
        ("list-events.jsonl", {"shown_action": "ranking"}, (8, 24, 8)),
    ],
)
def test_lists_make_slates(name, flags, expected):
    inputs = read(name, **flags)
    assert (counts(inputs.log), inputs.warnings, inputs.doubts) == (expected, {}, [])


def test_a_history_column_counts_once_and_before_its_slate():
    log = read("marked-impressions.tsv", **MIND).log
    assert [item for item, _ in history(log.events, "U2")] == ["N92", "N80"]
    assert log.events.moments.min() < log.moments[0]
    assert (
        "--shown-col impressions"
        in read("marked-impressions.tsv", columns=MIND["columns"]).warnings["slates"]
    )


def test_a_purchase_outside_any_list_is_a_plain_event():
    log = read("click-not-shown.csv", shown_col="IMPRESSION", clicked_col="ITEM_ID").log
    assert history(log.events, "u3") == [("a104", "purchase")] * 2


def test_segments_events_make_slates(tmp_path):
    events = []
    for n in range(2):
        common = {"userId": f"u{n}", "timestamp": f"2025-03-0{n + 1}T10:00:00Z"}
        products = [{"product_id": f"p{n + at}", "position": at + 1} for at in range(3)]
        events.append(common | {"event": "Product List Viewed", "properties": {"products": products}})
        events.append(common | {"event": "Product Clicked", "properties": {"product_id": f"p{n + 1}"}})
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, events)))
    log = read(tmp_path / "log.jsonl", shown_action="Product List Viewed").log
    assert (counts(log), log.outcomes[:, 0].tolist()) == ((2, 6, 2), [False, True, False] * 2)


def test_a_column_of_lists_beside_one_of_items(tmp_path):
    (tmp_path / "log.csv").write_text(
        "user,time,event,item,items\nu,1750000000,seen,,a|b\nu,1750000009,open,b,\n"
    )
    assert counts(read(tmp_path / "log.csv", shown_action="seen").log) == (1, 2, 1)


def test_metaranks_log_is_its_own_item_file(public_data):
    path = public_data / "ranklens" / "events.jsonl.gz"
    inputs = read(path, path, shown_action="ranking")
    assert (len(inputs.log.users), inputs.log.labels, len(inputs.files["item"].ids)) == (
        9_800,
        ("click",),
        2_512,
    )
    assert inputs.log.outcomes.sum() > 45_000
    assert inputs.files["item"].types["genres"] == "lists of text"


def test_compact_hours_and_times_beside_lists():
    log = read("compact-hour.csv", label="click", user_col="device_ip", item_col="C14", time_col="hour").log
    assert log.moments[0] == datetime(2014, 10, 21, 18, tzinfo=UTC).timestamp()
    assert len(read("time-split.csv").log.items) == 16


def test_what_could_be_misread_names_its_flag():
    assert "--shown-action impression" in read("shown-as-action.csv").warnings["shown"]
    with pytest.raises(InputError, match="--value relevance"):
        read("label-forms.csv").require_one_reading()
    with pytest.raises(InputError, match="--user-col none"):
        read("no-user.csv", label="click", position_col="position")
    assert counts(read("no-user.csv", label="click", user_col="none").log)[1] == 40


@pytest.mark.parametrize(("clicks", "kind"), [("", "labels"), ("u,x,1750000009,click\n", "unmatched")])
def test_missing_labels_never_pass_in_silence(tmp_path, clicks, kind):
    (tmp_path / "log.csv").write_text(f"user,item,time,event\nu,a,1750000000,seen\n{clicks}")
    assert kind in read(tmp_path / "log.csv", shown_action="seen").warnings


@pytest.mark.parametrize(("ending", "pack"), [("zst", pyzstd.compress), ("gz", gzip.compress)])
def test_a_packed_file_is_read_whole_or_not_at_all(tmp_path, ending, pack):
    texts = {
        "csv": "user,item\n" + "".join(f'u{n % 7},"i,{n}"\n' for n in range(20_000)),
        "jsonl": "".join(f'{{"user": "u{n % 7}", "item": "i{n}"}}\n' for n in range(20_000)),
    }
    for kind, text in texts.items():
        (path := tmp_path / f"log.{kind}.{ending}").write_bytes(packed := pack(text.encode()))
        assert len(read(path).log.items) == 20_000
        path.write_bytes(packed[: len(packed) * 3 // 4])
        with pytest.raises(InputError, match="cut off"):
            read(path)

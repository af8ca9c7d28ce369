import json
import subprocess
import sys
from dataclasses import asdict, replace
from itertools import pairwise

import duckdb
import numpy as np
import pytest

from jagrank.models import InputError
from jagrank.models.events import context_value
from jagrank.models.logs.options import LogOptions
from jagrank.models.logs.reader import read_log

EXPORT = """impression_id,user_id,item_id,timestamp,position,model_version,Device,Clicked,bought
s2,u2,b,205,2,3,,FALSE,0
s1,u1,c,100,3,3,phone,1.0,1
s2,u2,a,200,1,3,,true,0.0
s1,u1,a,100,1,3,phone,0,0
s0,u1,a,200,2,3,phone,0,0
s1,u1,c,101,2,3,phone,0,0
s3,,a,300,1,3,tv,0,0
"""
FLAGS = {
    "label": "clicked, bought",
    "slate_col": "impression_id",
    "position_col": "position",
    "context": "device",
}
LISTS = {"shown_col": "shown", "clicked_col": "clicked"}


@pytest.fixture
def read(tmp_path):
    def read(content, name="log.csv", **flags):
        (tmp_path / name).write_text(content)
        return read_log(tmp_path / name, LogOptions(**flags))

    return read


def pages(log):
    """Each slate's items, with the initials of the labels that are set."""
    rows = [
        log.item_ids[item] + "".join(f"+{log.labels[label][0]}" for label in np.flatnonzero(outcome))
        for item, outcome in zip(log.items, log.outcomes, strict=True)
    ]
    return [rows[start:end] for start, end in pairwise(log.offsets)]


def test_slates_are_in_time_order_and_rows_in_page_order(read):
    log = read(EXPORT, **FLAGS)
    assert (log.labels, log.slate_ids) == (("Clicked", "bought"), ["s1", "s2", "s0"])
    assert pages(log) == [["a", "c+C+b"], ["a+C", "b"], ["a"]]
    assert (log.positions.tolist(), log.moments.tolist()) == ([0, 1, 0, 1, 1], [100, 200, 200])
    assert [log.user_ids[user] for user in log.users] == ["u1", "u2", "u1"]
    values, codes = log.context["Device"]
    assert (values, codes.tolist(), codes.dtype) == (["phone"], [0, -1, 0], np.int32)
    assert (log.offsets.dtype, log.positions.dtype, log.outcomes.dtype) == (np.int64, np.int64, bool)
    log.require_both_values()


def test_summary(read):
    summary = json.loads(json.dumps(read(EXPORT, **FLAGS).summary()))
    assert {role: name for role, name in summary.pop("columns").items() if name} == {
        "user": "user_id", "item": "item_id", "time": "timestamp",
        "slate": "impression_id", "position": "position",
    }  # fmt: skip
    assert summary == {
        "users": 2, "items": 3, "slates": 3, "rows": 5, "skipped_rows": 1, "unmatched_events": 0,
        "first": 100, "last": 200, "dislikes": [],
        "labels": {"Clicked": 2, "bought": 1}, "context": {"Device": 1},
        "slate_sizes": [{"from": 1, "to": 1, "slates": 1}, {"from": 2, "to": 3, "slates": 2}],
        "history_lengths": [{"from": 1, "to": 1, "users": 0}, {"from": 2, "to": 3, "users": 2}],
    }  # fmt: skip


def test_without_a_slate_column_each_row_is_a_slate(read):
    log = read(EXPORT, label="bought")
    assert pages(log) == [["c+b"], ["a"], ["c"], ["a"], ["a"], ["b"]]
    assert (log.slate_ids, log.positions, log.context) == (None, None, {})


def test_a_second_time_column_orders_ties(read):
    assert pages(read("user,item,ts,n,y\nu,a,5,10,0\nu,b,5,9,0\n", label="y", time_col="ts,n")) == [
        ["b"],
        ["a"],
    ]


def test_context_values_have_one_spelling_and_are_counted_by_slate(read):
    cells = [("s1", "5"), ("s1", "5.0"), ("s1", " 05"), ("s2", "TRUE"), ("s3", "true"), ("s4", "Tv")]
    cells += [("s5", "NaN"), ("s6", "café"), ("s6", "cafe\u0301")]
    content = "user,item,ts,y,s,c\n" + "".join(f"u,a,1,0,{slate},{value}\n" for slate, value in cells)
    values, codes = read(content, label="y", slate_col="s", context="c").context["c"]
    assert (values, codes.tolist()) == (["true", "5", "Tv", "café"], [1, 0, 0, 2, -1, 3])
    asked = (True, " False", 5, 5.0, 1, " Tv ")
    assert list(map(context_value, asked)) == ["true", "false", "5", "5", "1", "Tv"]


def test_a_named_column_takes_no_other_role_unless_told_to(read):
    content = "session_id,user,item,date,ts,rating,event,5.0\ns,u,a,mon,1,4,x,1\n"
    log = read(content, label="5.0", slate_col="session_id", context="date")
    assert [log.columns[role] for role in ("user", "time", "action")] == ["user", "ts", None]
    assert log.labels == ("5",)
    assert read(
        content, label="5.0", slate_col="session_id", user_col="session_id", time_col="ts"
    ).user_ids == ["s"]


def test_rarer_names_count_only_where_there_is_no_other(read):
    log = read("user,article,time_ms\nu,a,1650812741436\n")
    assert (log.item_ids, log.moments.tolist()) == (["a"], [1650812741.436])
    log = read("user,video_id,item,time_ms,ts\nu,v,a,1650812741436,7\n")
    assert (log.item_ids, log.moments.tolist()) == (["a"], [7])
    with pytest.raises(InputError, match="'time_ms' looks like a time"):
        read("user,video,time_ms\nu,v,5300\n")


def test_a_label_with_one_value_is_read_but_cannot_be_trained_on(read):
    for content, flags, message in (
        ("user,item,ts,x,y\nu,a,1,0,1\nu,b,1,1,1\n", {"label": "x,y"}, "'y' is set in all of the 2 rows"),
        ("user,ts,shown,clicked\nu,1,a b,\n", LISTS, "column 'clicked', is set in none of the 2 rows"),
        ("user,item,ts,event\nu,a,1,show\n", {"shown_action": "show"}, "no label to learn"),
    ):
        log = read(content, **flags)
        assert log.summary()["slates"]
        with pytest.raises(InputError, match=message):
            log.require_both_values()


def lists(*rows):
    quoted = [['"' + cell.replace('"', '""') + '"' for cell in row] for row in rows]
    return "user,ts,shown,clicked\n" + "".join(f"u,1,{shown},{clicked}\n" for shown, clicked in quoted)


SPELLINGS = [
    "{} {}", "{}|{}", "{},{}", "{}; {};", "[{}, {}]", "[ {}\n {}]", "['{}', '{}']",
    "['{}' '{}']", '["{}","{}"]', "{{{},{}}}", "({}, '{}')",
]  # fmt: skip


def test_lists_in_text(read):
    rows = [(spelling.format(7, "07"), "07") for spelling in SPELLINGS]
    assert pages(read(lists(*rows), **LISTS)) == [["7", "07+c"]] * len(rows)
    rows = [("3 2 1 3", spelling.format(1, 3)) for spelling in SPELLINGS]
    assert pages(read(lists(*rows), **LISTS)) == [["3+c", "2", "1+c"]] * len(rows)


def test_empty_lists_lone_ids_and_ids_that_hold_separators(read):
    log = read(lists(("1 2", ""), ("1", "[]"), ("[]", ""), ("", ""), ("1 2", "2.0")), **LISTS)
    assert (pages(log), log.skipped_rows, log.positions) == ([["1", "2"], ["1"], ["1", "2+c"]], 2, None)
    log = read(lists(("red hat|a,b", "a,b"), ("red hat", "red hat")), **LISTS)
    assert pages(log) == [["red hat", "a,b+c"], ["red hat+c"]]
    log = read(lists((json.dumps(["café", "a, b"]), "a, b"), (str(["it's", "x|y"]), "")), **LISTS)
    assert pages(log) == [["café", "a, b+c"], ["it's", "x|y"]]


def test_real_lists(read, tmp_path):
    rows = [(["a b", "c|d", 1], "a b"), (["a b"], []), ([1, None, 2], [2, 1]), ([2], None), ([2], 2)]
    content = "".join(json.dumps({"user": 1, "ts": 1, "shown": s, "clicked": c}) + "\n" for s, c in rows)
    assert pages(read(content, "log.jsonl", **LISTS)) == [
        ["a b+c", "c|d", "1"],
        ["a b"],
        ["1+c", "2+c"],
        ["2"],
        ["2+c"],
    ]
    query = "SELECT 1 AS user, 1 AS ts, [3.0, 4.0]::DOUBLE[] AS shown, [4] AS clicked"
    duckdb.sql(f"COPY ({query}) TO '{tmp_path}/log.parquet'")
    assert pages(read_log(tmp_path / "log.parquet", LogOptions(**LISTS))) == [["3", "4+c"]]


def test_lists_in_a_table():
    pd = pytest.importorskip("pandas")
    for clicked in [2, None], [[2], []], [2, []]:
        frame = pd.DataFrame(
            {"user": 1, "ts": 1, "shown": [np.array([1, 2]), np.array([3])], "clicked": clicked}
        )
        assert pages(read_log(frame, LogOptions(**LISTS))) == [["1", "2+c"], ["3"]]


def test_an_action_labels_the_latest_showing(read):
    events = (
        "u,a,buy,25 u,a,show,10 u,a,Show,20 u,a,show,30 u,a,click,29 "  # between two showings
        "u,a,click,5 v,a,click,25 u,z,click,25 u,a,,31 "  # too early, another user, another item, no action
        "u,b,show,35 u,b,click,40 u,b,show,40 "  # listed before the showing at its own moment
        "u,c,show,50 u,c,click,50 u,c,show,50"
    )
    log = read("user,item,event,ts\n" + events.replace(" ", "\n"), shown_action="SHOW")
    assert pages(log) == [["a"], ["a+c+b"], ["a"], ["b"], ["b+c"], ["c+c"], ["c"]]
    assert (log.labels, log.unmatched_events, log.skipped_rows) == (("click", "buy"), 3, 1)
    assert (log.user_ids, log.item_ids) == (["u"], ["a", "b", "c"])


def test_an_action_that_names_its_slate_labels_that_one(read):
    events = (
        "u,a,show,10,s1,2,tv u,b,show,10,s1,1,tv u,a,show,20,s2,1,pc u,b,show,20,s2,2,pc "
        "u,a,click,30,s1,, u,b,click,30,,, u,a,buy,19,s2,,tv u,a,click,30,s9,,"
    )
    content = "user,item,event,ts,s,p,c\n" + events.replace(" ", "\n")
    log = read(content, shown_action="show", slate_col="s", position_col="p", context="c")
    assert (pages(log), log.slate_ids, log.unmatched_events) == (
        [["b", "a+c"], ["a+b", "b+c"]],
        ["s1", "s2"],
        1,
    )


@pytest.mark.parametrize("seed", range(6))
def test_the_three_forms_of_a_log_are_the_same(read, seed):
    random, named = np.random.default_rng(seed), seed % 3 > 0
    labelled, listed, events, expected = [], [], [], []
    # Without slate ids, only a list can show several items, and only the time says what was clicked.
    for slate, time in enumerate(random.choice(40 if named else 400, 120, replace=named) * 10):
        start = f"s{slate},u{random.integers(9)},{random.choice(['tv', '2', ''])}"
        items = [f"i{item}" for item in random.integers(12, size=random.integers(1, 8) if named else 1)]
        clicks = [item for item in items if random.random() < 0.3]
        labelled += [f"{start},{time},{item},{int(item in clicks)}" for item in items]
        listed += [f"{start},{time},{' '.join(items)},{'|'.join(clicks)}"]
        events += [f"{start},{time},{item},show" for item in items]
        for item in clicks:
            events.insert(
                random.integers(len(events) + 1), f"{start},{time + random.integers(10)},{item},click"
            )
        expected += [(time, slate, [item + "+c" * (item in clicks) for item in dict.fromkeys(items)])]
    logs = [
        read(
            "\n".join([f"s,user,c,ts,{end}", *lines]), context="c", slate_col="s" if named else None, **flags
        )
        for end, lines, flags in (
            ("item,click", labelled, {"label": "click"}),
            ("shown,clicked", listed, LISTS),
            ("item,event", events, {"shown_action": "show"}),
        )
    ]
    assert pages(logs[0]) == [page for *_, page in sorted(expected)]
    for log in logs[1:]:
        np.testing.assert_equal(asdict(replace(log, columns=logs[0].columns)), asdict(logs[0]))


def changed(row, **flags):
    return EXPORT + row + "\n", FLAGS | flags


MANY = "user,item,ts,event\n" + "".join(f"u,a,1,e{n}\n" for n in range(18))
REFUSED = {
    "line 9: the label 'bought' is '2', and must be 0, 1": changed("s4,u,a,300,1,3,tv,0,2"),
    "line 9: the label 'Clicked' is empty": changed("s4,u,a,300,1,3,tv,,0"),
    "line 9 has no time; mend it, as an impression": changed("s4,u,a,,1,3,tv,0,0"),
    "line 9 has no slate: 'impression_id' is empty": changed(",u,a,300,1,3,tv,0,0"),
    "line 9: the slate 's1' has two users: 'u2' here, and 'u1' in line 3": changed(
        "s1,u2,z,100,4,3,phone,0,0"
    ),
    "line 9: the slate 's1' has two values of the context 'Device': 'tv' here": changed(
        "s1,u1,z,100,4,3,tv,0,0"
    ),
    "context 'Device': 'tv' here, and empty in line 2": changed("s2,u2,z,200,4,3,tv,0,0"),
    "line 9: the position 'position' is '1.5', and must be a whole": changed("s4,u,a,300,1.5,3,tv,0,0"),
    "line 9: the position 'position' is empty": changed("s4,u,a,300,,3,tv,0,0"),
    "line 9: the slate 's4' has 10,001 rows": changed("s4,u,a,300,1,3,tv,0,0\n" * 10_001),
    "'bought' cannot be both --label and --context": changed("", context="bought"),
    "'position' cannot be both --position-col and --context": changed("", context="position"),
    "--label names 'Clicked' twice": changed("", label="clicked,Clicked"),
    "--context names 'Device' twice": changed("", context="device,device"),
    "--label liked: no column has that name": changed("", label="liked"),
    "known as the time, which this impression log needs": ("user,item,y\nu,a,1\n", {"label": "y"}),
    "line 2 has no time, nor has any other": ("user,item,ts,y\nu,a,,1\n", {"label": "y"}),
    "known as the user": ("session,item,ts,y\ns,a,1,1\n", {"label": "y", "slate_col": "session"}),
    "--shown-col needs --clicked-col.*line 2": (lists(("a b", "a")), {"shown_col": "shown"}),
    "every list in the column 'shown' is empty": (lists(("[]", "")), LISTS),
    "line 2: its slate has 10,001 rows": (lists(("a " * 10_001, "")), LISTS),
    "line 2: 'shown' is .*id.* not a whole, flat list": (lists(('[{"id": 1}]', "")), LISTS),
    "line 2: 'shown' is .*9.* not a whole, flat list": (lists(("[1 2 ... 9]", "")), LISTS),
    "--shown-action view: no row has that action; .*'e0', 'e1'": (MANY, {"shown_action": "view"}),
    "17 other actions would each be a label": (MANY, {"shown_action": "e0"}),
    "known as the action": ("user,item,ts\nu,a,1\n", {"shown_action": "show"}),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_broken_log_is_refused_with_the_place_and_the_cause(read, message):
    content, flags = REFUSED[message]
    with pytest.raises(InputError, match=rf"log\.csv: .*{message}"):
        read(content, **flags)


def test_a_slate_may_span_files_and_a_message_names_the_file(tmp_path):
    (tmp_path / "1.csv").write_text("user,item,ts,y,s\nu,a,1,0,s1\n")
    (tmp_path / "2.csv").write_text("S;Y;ts;item;user\ns1;1;1;b;u\n")
    options = LogOptions(label="y", slate_col="s")
    assert pages(read_log(tmp_path / "*.csv", options)) == [["a", "b+y"]]
    (tmp_path / "3.csv").write_text("user,item,ts,y,s\nv,a,1,0,s1\n")
    with pytest.raises(InputError, match=r"line 2 of \S*3.csv: .* two users: .* line 2 of \S*1.csv"):
        read_log(tmp_path / "*.csv", options)


WRONG_FLAGS = {
    "--label takes 1 to 16 columns, and names 17": {"label": "a," * 17},
    "--label takes 1 to 16 columns, and names 0": {"label": ","},
    "--context takes 1 to 32 columns, and names 33": {"label": "y", "context": "a," * 33},
    "--duplicates must be keep or drop": {"duplicates": "merge"},
    "--slate-col needs --label or --value or --shown-col or --shown-action": {"slate_col": "s"},
    "--position-col needs --label": {"position_col": "p"},
    "--clicked-col needs --shown-col": {"clicked_col": "c", "label": "y"},
    "--label does not go with --shown-col": LISTS | {"label": "y"},
    "--shown-col does not go with --shown-action": LISTS | {"shown_action": "x"},
    "--position-col does not go with --shown-col": LISTS | {"position_col": "p"},
    "--item-col does not go with --shown-col": LISTS | {"item_col": "i"},
    "--label does not go with --action-col": {"label": "y", "action_col": "a"},
    "--shown-action does not go with --action-col none": {"shown_action": "x", "action_col": "none"},
    "--label does not go with --time-col none": {"label": "y", "time_col": "None"},
}


@pytest.mark.parametrize("message", WRONG_FLAGS)
def test_flags_that_do_not_fit_together(message):
    with pytest.raises(InputError, match=f"^{message}"):
        read_log("never opened.csv", LogOptions(**WRONG_FLAGS[message]))


def test_the_data_classes_import_without_duckdb():
    modules = ", ".join(f"jagrank.models.logs.{name}" for name in ("options", "event_log", "impression_log"))
    subprocess.run(
        [sys.executable, "-c", f"import sys, {modules}; sys.exit('duckdb' in sys.modules)"], check=True
    )


def test_the_public_impression_log(public_data):
    options = LogOptions(label="is_click,long_view,is_like", context="tab")
    log = read_log(public_data / "kuairand/impressions.csv.gz", options)
    assert (len(log.items), (log.moments < 1651334400).sum()) == (228_329, 94_976)

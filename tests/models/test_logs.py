import gzip
import json
from datetime import UTC, datetime, timedelta, timezone

import duckdb
import numpy as np
import pytest

from jagrank.models import InputError
from jagrank.models.logs.items import read_items, read_users
from jagrank.models.logs.options import LogOptions, TextOptions
from jagrank.models.logs.reader import read_log

ROWS = [
    ("u2", "007", "view", 1_700_000_460),
    ("u1", "7", "buy", 1_701_000_000),
    ("u1", "café", "view", 1_700_000_040),
    ("u2", "7", "view", 1_700_000_460),
]
HISTORIES = {
    "u1": [("café", "view", 1_700_000_040), ("7", "buy", 1_701_000_000)],
    "u2": [("007", "view", 1_700_000_460), ("7", "view", 1_700_000_460)],
}


def text(header="user,item,action,time", sep=",", time=str, end="\n"):
    lines = [header.split(",")] * bool(header) + [[*row[:3], time(row[3])] for row in ROWS]
    return "".join(sep.join(cells) + end for cells in lines)


def spelled(pattern, zone=UTC):
    return text(sep=";", time=lambda seconds: datetime.fromtimestamp(seconds, zone).strftime(pattern))


def histories(log):
    actions = [None, *log.action_names]
    events = [
        (log.item_ids[i], actions[a], t) for i, a, t in zip(log.items, log.actions, log.moments, strict=True)
    ]
    return {user: events[log.offsets[n] : log.offsets[n + 1]] for n, user in enumerate(log.user_ids)}


@pytest.fixture
def read(tmp_path):
    def read(content, name="log.csv", columns=None, sep=None, encoding=None, **flags):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_log(tmp_path / name, LogOptions(**flags, text=TextOptions(columns, sep, encoding)))

    return read


JSON_LINES = "".join(
    json.dumps(dict(zip(("user", "sku", "event", "ts"), row, strict=True))) + "\n" for row in ROWS
)
SAME = {
    "clean": (text(), {}),
    "tabs": (text(sep="\t"), {}),
    "semicolons and CRLF": (text(sep=";", end="\r\n"), {}),
    "spaces after commas": (text(sep=", "), {}),
    "no header": (text(header="", sep="::"), {"columns": "user,item,action,time"}),
    "byte-order mark": ("\ufeff" + text(), {}),
    "title": ("Events of November,,,\nExported,2023-12-01,,\n\n" + text(), {}),
    "blank rows": (text(end="\n\n  \n,,,\n"), {}),
    "other names": (text(header="Customer ID,PRODUCT_ID,Event-Type,TimeStamp"), {}),
    "named by flags": (
        text(header="a,b,c,d"),
        {"user_col": "A", "item_col": "b", "action_col": "c", "time_col": "d"},
    ),
    "extra columns": (text(end=',"x, y",\n'), {}),
    "repeated header": (text() + "user,item,action,time\n", {}),
    "an action in capitals": (text().replace("view", "View.", 1), {}),
    "gzip": (gzip.compress(text().encode()), {"name": "it's [1].csv.gz"}),
    "cp1252": (text().encode("cp1252"), {"encoding": "cp1252"}),
    "utf-16": (text().encode("utf-16"), {"encoding": "utf-16"}),
    "json lines": (JSON_LINES, {"name": "log.jsonl"}),
    "query": (
        text(header="a,b,c,d"),
        {"query": "SELECT a AS user, b AS item, c AS action, d AS ts FROM log"},
    ),
    "milliseconds": (text(time="{}000".format), {}),
    "nanoseconds": (text(time="{}000000000".format), {}),
    "spreadsheet days": (text(time=lambda seconds: f"{seconds / 86_400 + 25_569:.8f}"), {}),
    "ISO": (spelled("%Y-%m-%dT%H:%M:%SZ"), {}),
    "zone": (spelled("%Y-%m-%d %H:%M:%S %z", timezone(-timedelta(hours=3.5))), {}),
    "compact": (spelled("%Y%m%d%H%M%S"), {}),
    "day first": (spelled("%d.%m.%Y %H:%M"), {}),
    "month first": (spelled("%m/%d/%y %I:%M:%S %p"), {}),
    "month names": (spelled("%A, %B %d, %Y %H:%M"), {}),
    "own pattern": (spelled("%H%M on %j of %Y"), {"time_format": "%H%M on %j of %Y"}),
}


@pytest.mark.parametrize("form", SAME)
def test_a_file_as_people_save_it_gives_the_clean_result(read, form):
    content, flags = SAME[form]
    log = read(content, **flags)
    assert (histories(log), log.skipped_rows) == (HISTORIES, 0)


REFUSED = {
    "empty": ("\n", "it is empty"),
    "header alone": ("user,item\n", "none of its 0 rows"),
    "no header": (text(header=""), "--columns"),
    "two users": ("user,session_id,item\n1,2,3\n", "'user', 'session_id' could each be the user.*--user-col"),
    "unmatched time": (text(header="user,item,action,when"), "'when' looks like a time.*--time-col none"),
    "unmatched time by value": (text(header="user,item,action,x"), "'x' looks like a time"),
    "day or month": ("user,item,date\n1,2,01/02/2024\n", "line 2.*day or the month first.*--time-format"),
    "wrong encoding": (text().encode("cp1252"), "not utf-8 text near .*caf.*--encoding"),
    "cut-off row": (text() + "u3,9", "line 6, 'u3,9', is cut off"),
    "open quote": (text() + 'u3,"9,view,1700000000\n', "line 6"),
    "cut-off time": (text() + "u3,9,view,17000", "line 6: the time '17000' lies decades from the rest"),
    "mixed units": (text() + "u3,9,view,1700000000000\n", "line 6: the time '1700000000000'"),
    "missing time": (text() + "u3,9,view,\n", "line 6 has no time"),
    "no time at all": (text() + "u3,9,view,soon\n", "line 6: the time 'soon'"),
    "long id": (f"user,item\n1,{'x' * 257}\n", "longer than 256 bytes"),
    "rounded id": ("user,item\n1,1.23457E+12\n", "rounded by a spreadsheet"),
}


@pytest.mark.parametrize("form", REFUSED)
def test_an_ambiguous_or_broken_file_is_refused_with_the_cause(read, form):
    content, message = REFUSED[form]
    with pytest.raises(InputError, match=rf"log\.csv: .*{message}"):
        read(content)


def test_a_cut_off_archive_is_refused(read):
    with pytest.raises(InputError, match="cut off"):
        read(gzip.compress(text().encode())[:-12], name="log.csv.gz")


def test_rows_with_a_missing_id_are_counted(read):
    log = read(
        text() + "".join(f"{missing},1,view,\nu1,{missing},view,\n" for missing in ("", "NA", "NULL", "\\N"))
    )
    assert (histories(log), log.skipped_rows) == (HISTORIES, 8)


def test_order_without_times_and_among_ties(read):
    content = "user,item,date,step\nu,c,2024-01-02,1\nu,b,2024-01-01,10\nu,a,2024-01-01,9\n"
    for time_col, order in ("none", "cba"), ("date", "bac"), ("date,step", "abc"):
        log = read(content, time_col=time_col)
        assert "".join(event[0] for event in histories(log)["u"]) == order
        assert (log.summary()["first"] is None) == (time_col == "none")


def test_numeric_actions_compare_by_value(read):
    assert read("user;item;rating\n1;1;4\n1;2;4.0\n1;3;4,5\n1;4;\n").summary()["actions"] == {
        "4": 2,
        "4.5": 1,
    }


def test_parquet_files_by_glob_with_ids_that_became_floats(tmp_path):
    for day in 1, 2:
        rows = f"SELECT 17850.0::DOUBLE AS customer_id, {day} AS sku, TIMESTAMP '1970-01-0{day}' AS ts"
        duckdb.sql(f"COPY ({rows}) TO '{tmp_path}/{day}.parquet'")
    assert histories(read_log(tmp_path / "*.parquet")) == {"17850": [("1", None, 0), ("2", None, 86_400)]}


def test_an_item_file_gives_names_and_shared_feature_values(tmp_path):
    path = tmp_path / "items.csv"
    path.write_text('Title;ID;genres\n"A; B";01;Drama|War\n;2;drama\nC;3;War|Rare\nagain;01;Other\n')
    items = read_items(path, TextOptions(), "sku")
    assert (items.ids, items.names) == (["01", "2", "3"], ["A; B", "", "C"])
    assert items.tags.tolist() == [[0, 0], [0, 1], [1, 0], [2, 1]]


@pytest.mark.parametrize(
    "spell", ["{:.2f}".format, "${:,.2f}".format, lambda x: f"{x:_.1f} kg".translate({95: 46, 46: 44})]
)
def test_a_column_of_many_numbers_becomes_ranges(tmp_path, spell):
    rows = "".join(f"{n:02};{spell(70.5 * n)}\n" for n in range(32))
    (tmp_path / "items.csv").write_text(f"id;price\n{rows}32;n/a\n")
    items, tags = read_items(tmp_path / "items.csv", TextOptions(), "id").tags.T.tolist()
    assert (items, tags[::2], len(set(tags))) == (list(range(32)), tags[1::2], 16)


def test_features_are_known_by_column(tmp_path):
    weights = [1e-7, None, *range(2, 32)]
    rows = "".join(f"{n:02},{weight or ''},{n % 2},own{n},\n" for n, weight in enumerate(weights))
    (tmp_path / "items.csv").write_text(f"video_id,Weight,brand,note,\n{rows}")
    items = read_items(tmp_path / "items.csv", TextOptions(), "")
    assert (items.columns, items.tag_columns.tolist()) == (("brand", "note", "Weight"), [0] * 2 + [2] * 15)
    np.testing.assert_equal(items.numbers, {"Weight": np.array(weights, float)})


def test_a_user_file_is_read_like_an_item_file_but_has_no_names(tmp_path):
    path = tmp_path / "users.csv"
    path.write_text("title,customer_id,item_id\nDr,2,x\nDr,1,y\n")
    users = read_users(path, TextOptions(), "visitor")
    assert (users.ids, users.names, users.columns) == (["1", "2"], None, ("item_id", "title"))
    assert (users.tags.tolist(), users.tag_columns.tolist()) == ([[0, 0], [1, 0]], [1])
    for content, message in (
        (b"a,b\n1,2\n", "the user's id.*--users-columns"),
        (b"user\n", "lists no users"),
        (b"user\n\xe9\n", "--users-encoding"),
    ):
        path.write_bytes(content)
        with pytest.raises(InputError, match=message):
            read_users(path, TextOptions(), "user")


NESTED = "SELECT session, unnest(events, recursive := true) FROM log"
PUBLIC = {
    "movielens-small/ratings.csv": (LogOptions(), (610, 9_724, 100_836, 0)),
    "lastfm/events.csv.gz": (LogOptions(), (1_090, 3_646, 52_551, 0)),
    "movietweetings/ratings.dat": (
        LogOptions(text=TextOptions("user,item,rating,time")),
        (16_554, 10_506, 100_000, 0),
    ),
    "online-retail/online_retail.csv.gz": (
        LogOptions(item_col="StockCode", time_col="InvoiceDate"),
        (4_372, 3_684, 406_829, 135_080),
    ),
    "diginetica/item-views.csv": (
        LogOptions("session_id", time_col="eventdate,timeframe"),
        (2_986, 7_139, 12_391, 0),
    ),
    "otto/train.jsonl": (LogOptions(item_col="aid", action_col="type", query=NESTED), (20, 510, 862, 0)),
}


@pytest.mark.parametrize("name", PUBLIC)
def test_public_logs_have_their_published_sizes(public_data, name):
    options, sizes = PUBLIC[name]
    summary = read_log(public_data / name, options).summary()
    assert tuple(summary[key] for key in ("users", "items", "events", "skipped_rows")) == sizes


def test_row_order_survives_reading_in_parallel(tmp_path):
    rows = "SELECT range % 3 AS user, range % 1009 AS item FROM range(600_000)"
    duckdb.sql(f"COPY ({rows}) TO '{tmp_path}/log.parquet' (ROW_GROUP_SIZE 10_000)")
    log = read_log(tmp_path / "log.parquet")
    expected = np.arange(600_000).reshape(-1, 3).T.ravel() % 1009
    np.testing.assert_array_equal(np.array(log.item_ids, int)[log.items], expected)

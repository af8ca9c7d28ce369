"""Kinds of file that users of other recommenders have reported. Most hold the events of clean.csv."""

import gzip
import json
import random
import re
import shlex
import shutil
from pathlib import Path

import duckdb
import numpy as np
import pytest

from jagrank.models import InputError, train
from jagrank.models.logs import reader
from jagrank.models.logs.inputs import read_inputs

CASES = Path(__file__).parent / "log_cases"
ROWS = [line.split(",") for line in (CASES / "clean.csv").read_text().split()[1:]]
CLEAN = {user: [item for one, item, _ in ROWS if one == user] for user, _, _ in ROWS}
TIMES = {user: [time for one, _, time in ROWS if one == user] for user in CLEAN}
QUICK = {"epochs": 3, "max_history": 16, "device": "cpu", "split": "none"}


def items_by_user(log):
    own = np.split(np.array(log.item_ids)[log.items], log.offsets[1:-1])
    return {user: items.tolist() for user, items in zip(log.user_ids, own, strict=True)}


def advised(message):
    """The flags that a message says to add, as keywords."""
    words = shlex.split(re.search(r"(?:add|with) (--.*?)(, as|, or| or |\. If|$)", str(message))[1])
    return {flag[2:].replace("-", "_"): value for flag, value in zip(words[::2], words[1::2], strict=True)}


def table(header, row):
    return "\n".join([header, *(row(n, *cells) for n, cells in enumerate(ROWS))]) + "\n"


def per_user(header, row):
    return "".join([header, *(row(user, CLEAN[user], TIMES[user]) + "\n" for user in CLEAN)])


@pytest.fixture
def read(tmp_path):
    """Each file is the name of a case, or else its text."""

    def path(content, name):
        if content is None or isinstance(content, Path):
            return content
        if isinstance(content, str) and "\n" not in content:
            return CASES / content
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    def read(log, items=None, users=None, name="log.csv", **flags):
        return read_inputs(path(log, name), path(items, "items.csv"), path(users, "users.csv"), None, flags)

    return read


def nested(user, items, times):
    events = [{"aid": int(item), "ts": int(time)} for item, time in zip(items, times, strict=True)]
    return json.dumps({"session": user, "events": events[::-1]})


READY = "clean.csv", "lists.parquet", "lists.jsonl", "user-then-items.txt", "spaces.txt", "float-ids.csv"
READY += "order-number.csv", "spark.parquet", "parts", "events.csv.zst"
AS_CLEAN = {name: (name, {}) for name in READY} | {
    "no extension": ("000000_0", {"format": "parquet"}),
    "Python's lists": (per_user("user\titems\n", lambda u, items, _: f"{u}\t{items}"), {}),
    "NumPy's lists": (per_user("user,item\n", lambda u, items, _: f"{u},{np.array(items)}"), {}),
    "lists of floats": (per_user("user;item\n", lambda u, items, _: f"{u};{[*map(float, items)]}"), {}),
    "bare lists": (per_user("user,item\n", lambda u, items, _: f"{u},{' '.join(items)}"), {}),
    "lists of times": (
        per_user(
            "user,item_ids,timestamps\n", lambda u, i, t: f"{u},{'|'.join(i[::-1])},{'|'.join(t[::-1])}"
        ),
        {},
    ),
    "one time for a list": (
        per_user("user;item;date\n", lambda u, items, _: f"{u};{','.join(items)};Jan 31, 2026"),
        {},
    ),
    "own separator": (
        per_user("user,item\n", lambda u, items, _: f"{u},{'^'.join(items)}"),
        {"list_sep": "^"},
    ),
    "a tab and then spaces": (per_user("", lambda u, items, _: f"{u}\t{' '.join(items)}"), {}),
    "the rest of the line": (
        per_user("", lambda u, i, _: f"{u},x,{','.join(i)}"),
        {"columns": "user,x,item..."},
    ),
    "nested events": (per_user("", nested), {"name": "log.jsonl"}),
    "aligned columns": (
        table("  user   item  time", lambda _, *cells: "{:>6} {:>6}  {} ".format(*cells)),
        {},
    ),
    "spaces and no header": (table("", lambda _, *cells: " ".join(cells)), {"columns": "user,item,time"}),
    "a named order": (
        table("user,item,n", lambda n, *_: ",".join([*ROWS[~n][:2], str(-n)])),
        {"order_col": "n"},
    ),
    "H&M": (
        table(
            "t_dat,customer_id,article_id,price,sales_channel_id",
            lambda n, u, i, _: f"2018-09-2{n % 5},{u},{i},0.05,{n % 2 + 1}",
        ),
        {},
    ),
    "RetailRocket": (
        table("timestamp,visitorid,event,itemid,transactionid", lambda _, u, i, t: f"{t}117,{u},view,{i},"),
        {},
    ),
    "Amazon 2023": (
        table("user_id,asin,parent_asin,rating,timestamp", lambda n, u, i, t: f"{u},B{n},{i},5.0,{t}000"),
        {},
    ),
}


@pytest.mark.parametrize("case", AS_CLEAN)
def test_it_is_read_as_the_clean_log_with_no_warning(read, case):
    content, flags = AS_CLEAN[case]
    found = read(content, **flags)
    assert (items_by_user(found.log), found.log.skipped_rows, found.warnings) == (CLEAN, 0, {})


WARNED = {
    "null-words.csv": ("^6 rows have no user", {"ids": "text"}),
    "logged-twice.csv": ("^10 duplicate rows", {"duplicates": "keep"}),
    "analytics.csv": ("'event_name' is not used", {"action_col": "event_name"}),
    "labelled.csv": ("'label' holds 0 and 1", {"label": "label"}),
    table("user,item,time,Was Seen", lambda n, *row: ",".join([*row, str(n < 39)])): (
        "holds False and True",
        {"label": "Was Seen"},
    ),
    table("user,item,date,step", lambda n, u, i, _: f"{u},{i},2026-01-31,{n}"): (
        "order",
        {"order_col": "step"},
    ),
}


@pytest.mark.parametrize("case", WARNED, ids=lambda case: case.split("\n")[0])
def test_a_warning_names_the_flag_that_ends_it(read, case):
    found, (words, flags) = read(case), WARNED[case]
    (warning,) = *found.doubts, *found.warnings.values()
    assert [*items_by_user(found.log).values()] == [*CLEAN.values()]
    assert advised(warning).items() >= flags.items()
    assert re.search(words, warning)
    assert not (mended := read(case, **flags)).warnings and not mended.doubts


def test_a_user_column_that_is_only_sometimes_filled_is_named(read):
    content = (CASES / "analytics.csv").read_text().replace(",,1000.", ",ada,1000.")
    assert advised(read(content).warnings["skipped"]) == {"user_col": "user_pseudo_id"}


def test_ids_that_only_look_like_floats_or_lists_stay(read):
    for ids in (
        ["1", "1.0", "1.1"],
        ["[deleted]", "a", "b"],
        ["Film 1", "Film 2", "Film 3"],
        ["1|a", "2|b", "3|c"],
    ):
        found = read("user,item\n" + "".join(f"{n // 2},{id}\n" for n, id in enumerate(ids)))
        assert (found.log.item_ids, found.warnings) == (ids, {})
    baskets = "user,item\nu,1 2 3\nu,4 5\n"
    assert read(baskets, **advised(read(baskets).warnings["lists"])).log.item_ids == list("12345")
    assert read("user,item\nu,[1]\n", list_sep="none").log.item_ids == ["[1]"]


def test_lines_of_any_length_are_histories_but_a_table_with_no_header_is_not(read):
    assert items_by_user(read("1 10 11 12\n2 13\n3 14 15\n").log) == {
        "1": ["10", "11", "12"],
        "2": ["13"],
        "3": ["14", "15"],
    }
    with pytest.raises(InputError, match="--columns"):
        read("".join(f"{n} {n * 7} {n % 5} {n % 3}\n" for n in range(50)))


def test_repeats_that_may_be_meant_are_kept_until_told(read):
    twice = (CASES / "logged-twice.csv").read_text().splitlines()
    numbered = "".join(f"{line},{'n' * (not n) or n + 1}\n" for n, line in enumerate(twice))
    by_day = table(
        "user,item,date",
        lambda n, u, i, _: f"{u},{i},2026-01-1{n % 5}" + f"\n{u},{i},2026-01-10" * (n % 5 == 0),
    )
    impressions = "".join(f"{line},{'y' * (not n) or 0}\n" for n, line in enumerate(twice))
    for content, flags in (numbered, {}), (by_day, {}), (impressions, {"label": "y"}):
        found = read(content, **flags)
        assert len(found.log.items) > 40
        assert len(read(content, **flags, **advised(found.warnings["possible copies"])).log.items) == 40


def test_an_impression_log_is_mended_too(read):
    lines = (CASES / "one-crawler.csv").read_text().splitlines()
    content = "\n".join([f"{lines[0]},y", *(f"{line},1" for line in lines[1:]), "None,1,1767225600,1\n"])
    found = read(content + "7,1.0,1767225600,0\n7.0,1,1767225601,0\n", users="user,age\n7.0,3\n", label="y")
    assert (len(found.log.items), found.log.skipped_rows, found.coverage["user"].covered) == (725, 1, 1)
    assert "1.0" not in found.log.item_ids and "crawlers" in found.warnings


def test_a_crawler_neither_leads_the_list_nor_lets_seen_items_in(read, tmp_path, capsys):
    with train(CASES / "one-crawler.csv", tmp_path, **QUICK) as ranker:
        assert not any(one.item.startswith("junk") for one in ranker.rank([], top_k=3).items)
        assert "i0" not in [one.item for one in ranker.rank(["i0"], top_k=100).items]
    (warning,) = re.findall("Warning: .*'crawler'.*", capsys.readouterr().err)
    assert len(read("one-crawler.csv", **advised(warning)).log.items) == 1_120


def test_the_loved_item_wins_with_no_flag(read, tmp_path, capsys):
    assert read("one-star.csv").log.dislikes == ("1",)
    with train(CASES / "one-star.csv", tmp_path, **QUICK) as ranker:
        assert ranker.rank(["start"], ["hated", "loved"]).items[0].item == "loved"
    assert "Warning" not in capsys.readouterr().err


ITEMS = (CASES / "items-clean.csv").read_text()
SAME_ITEMS = {
    name: name for name in ("items-row-per-genre.csv", "items-python-lists.csv", "items-with-index.csv")
} | {
    "a total": ITEMS + "Grand Total,,\n",
    "float ids and null words": re.sub(r"(?m)^(\d+)", r"\1.0", ITEMS) + "nan,x,drama\n",
    "an index read and saved again": (CASES / "items-with-index.csv")
    .read_text()
    .replace(",", "Unnamed: 0,", 1),
    "JSON lists": re.sub(r"(\w+)\|(\w+)", r'"[""\1"", ""\2""]"', ITEMS),
    "nested lists": re.sub(r"(\w+)\|(\w+)", r"""[['\1'] ['\2']]""", ITEMS),
    "RecBole": "item_id:token,title:token_seq,genres:token_seq\n" + ITEMS.split("\n", 1)[1].replace("|", " "),
}


@pytest.mark.parametrize("case", SAME_ITEMS)
def test_it_is_read_as_the_clean_item_file(read, case):
    found = read("clean.csv", SAME_ITEMS[case])
    items, clean = found.files["item"], read("clean.csv", ITEMS).files["item"]
    assert np.bincount(items.tags[:, 0]).tolist() == [2] * 12
    np.testing.assert_equal(vars(items), vars(clean))
    assert (found.coverage["item"].line, found.warnings) == (
        "The item file covers 12 of the log's 12 items.",
        {},
    )


def test_a_total_is_an_item_only_with_a_name_or_with_events(read):
    assert len(read("clean.csv", "items-with-total.csv").files["item"].ids) == 12
    assert "Total" in read("clean.csv", ITEMS + "Total,Toothpaste,\n").files["item"].ids
    assert "Total" in read("user,item\nu,Total\n", "items-with-total.csv").files["item"].ids


def test_lost_zeros_stop_training_with_the_flag_that_mends_them(read, tmp_path):
    with pytest.raises(InputError, match=r"no item joins, because leading zeros.*'0101'.*'101'") as stopped:
        train(CASES / "zeros.csv", tmp_path, CASES / "items-clean.csv")
    assert read("zeros.csv", ITEMS, **advised(stopped.value)).coverage["item"].covered == 12
    one_lost = read("clean.csv", ITEMS.replace("\n101", "\n0101"))
    one_lost.require_one_reading()
    assert "leading zeros" in one_lost.warnings["items"]


@pytest.mark.parametrize("kind", ["csv", "parquet", "json"])
def test_a_folder_gives_the_columns_in_its_names(read, tmp_path, kind):
    rows = f"SELECT *, '2026-01-01' AS date FROM '{CASES}/clean.csv'"
    duckdb.sql(f"COPY ({rows}) TO '{tmp_path}/log' (FORMAT {kind}, PARTITION_BY (date, user_id))")
    duckdb.sql(
        f"COPY (FROM '{CASES}/items-clean.csv') TO '{tmp_path}/items' (FORMAT {kind}, PARTITION_BY genres)"
    )
    (tmp_path / "log" / f"empty.{kind}").touch()
    (tmp_path / "log" / ".part.crc").write_bytes(b"\xff")
    found = read(tmp_path / "log", tmp_path / "items")
    assert (items_by_user(found.log), found.log.columns["time"]) == (CLEAN, "timestamp")
    assert len(found.files["item"].tags) == 24


@pytest.mark.parametrize("case", ["000000_0", "events.feather", "events.csv.bz2"])
def test_another_format_gets_the_list_of_ours(tmp_path, read, case):
    for path in CASES / case, shutil.copy(CASES / case, tmp_path / "events.bin"):
        with pytest.raises(InputError, match=r"CSV, TSV and JSON Lines .* Parquet.* --format") as refused:
            read(path)
        assert "encoding" not in str(refused.value)


HEAD = (
    'Export\r\n\r\nuser,item,time,note\r\nu,a,1767225600,"two\nlines"\r\n,,,\r\nuser,item,time,note\r\n\r\n'
)
RECORD = '{"user": "u", "item": "a", "time": 1767225600}\n'
AT_LINE = {
    "line 17 is cut off": ("cut-line.jsonl", "log.jsonl"),
    "line 4 is cut off": (f"{RECORD}\n\n{RECORD[:20]}\n{RECORD}", "log.jsonl"),
    "line 3 is cut off": (f"[\n{RECORD}{RECORD}]", "log.json"),
    "line 3: the time 'soon'": (f"{RECORD}\n{RECORD.replace('1767225600', json.dumps('soon'))}", "log.jsonl"),
    "line 9, 'u,b', is cut off": (HEAD + "u,b\r\n", "log.csv"),
    "line 9: the time '17' lies": (gzip.compress(f"{HEAD}u,b,17,\nu,c,1767225600,\n".encode()), "log.csv.gz"),
    "line 4, 'u', is cut off": ("user item\n\nu a\nu\n", "log.txt"),
    "line 3: the list 'items' has 2 entries, and 'time' has 1": (
        "user,items,time\nu,[1],[5]\nv,[1 2],[5]\n",
        "log.csv",
    ),
    "line 4: the time 'x'": ("user,items,time\nu,[1 2 3],[5 6 7]\n\nv,[1 2],[5 x]\n", "log.csv"),
}


@pytest.mark.parametrize("message", AT_LINE)
def test_an_error_names_the_line_that_an_editor_shows(read, message):
    content, name = AT_LINE[message]
    with pytest.raises(InputError, match=message):
        read(content, name=name)


def test_a_log_too_large_for_memory_is_refused(read, monkeypatch):
    monkeypatch.setattr(reader, "memory_size", lambda: 1_000)
    with pytest.raises(InputError, match=r"with 40 events, it does not fit in .* memory.*--query"):
        read("clean.csv")


def test_a_damaged_file_is_read_or_refused_but_never_crashes(read):
    choose, outcomes = random.Random(0), set()
    names = ["labelled.csv", "lists.jsonl", "spaces.txt", "user-then-items.txt", "items-python-lists.csv"]
    for _ in range(40):
        content = bytearray((CASES / (name := choose.choice(names))).read_bytes())
        for _ in range(choose.randrange(1, 4)):
            at = choose.randrange(len(content) + 1)
            content[at : at + choose.choice([0, 1, 5, 999])] = choose.choices(b"\"'[]{},|; \n\r\0\xff.0", k=2)
        try:
            read("clean.csv", bytes(content)) if name.startswith("items") else read(bytes(content), name=name)
            outcomes.add("read")
        except InputError:
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}

"""Whatever a store accepted comes back from its export, and `inspect` says what looks wrong."""

import csv
import io
import json
from contextlib import closing

import duckdb
import pytest

from jagrank.models import train
from jagrank.models.logs.reader import read_log
from jagrank.models.stores import open_store
from jagrank.models.stores.store import Event
from jagrank.service.commands.logs import inspect
from jagrank.service.transfer.exporting import export_impressions, export_log
from jagrank.service.transfer.import_events import import_log
from tests.models.test_log_cases import CASES, QUICK
from tests.service.test_impression_store import label, slate
from tests.service.test_impression_transfer import read_back

NOW = 1_767_225_600.25
FORMULAS = ["=1+1", "+1", "-5", "@SUM(A1)", "\t=1", "=100%"]
IDS = [
    *FORMULAS, " a", "a ", " ", "a\rb", "a\r\nb", "\0", "NA", "None", "\\N", "1.23E+15", "101.0", "user",
    "'=1+1", "'%41", '["a", "b"]', "1 2 3", "a|b|c", 'é,"',
]  # fmt: skip
ODD_TIMES = [[0, NOW, NOW], [None, NOW, NOW], [30_000, 30_001], [20260131], [-9e10, 1e-7], [2.5e11]]
NAMES = "out.csv", "out.parquet"


@pytest.fixture
def stores(tmp_path):
    with (
        closing(open_store(str(tmp_path / "a.db"), tmp_path)) as first,
        closing(open_store(str(tmp_path / "b.db"), tmp_path)) as second,
    ):
        yield first, second


def everything(store):
    return {user: store.history(user) for user in store.users()}


def moved(stores, path, events):
    stores[0].append(events)
    assert export_log(stores[0], path) == len(events)
    import_log(log := read_log(path), stores[1])
    assert import_log(log, stores[0]).added == 0
    return everything(stores[1])


# Each alone, since one odd value makes the whole export exact.
@pytest.mark.parametrize("id", IDS[5:])
def test_an_id_comes_back_from_csv(stores, tmp_path, id):
    event = Event("item" if id == "user" else id, None, NOW)
    assert moved(stores, tmp_path / "out.csv", [(id, event)]) == {id: [event]}


@pytest.mark.parametrize("times", ODD_TIMES, ids=str)
def test_times_come_back(stores, tmp_path, times):
    events = [Event(f"i{n}", None, time) for n, time in enumerate(times)]
    assert moved(stores, tmp_path / "out.csv", [("u", event) for event in events]) == {"u": events}


@pytest.mark.parametrize("name", NAMES)
def test_every_odd_value_at_once_comes_back_and_trains(stores, tmp_path, name):
    times = [time for some in ODD_TIMES for time in some]
    events = [
        (user, Event(IDS[(at + n) % len(IDS)], "NA", time))
        for at, user in enumerate(IDS)
        for n, time in enumerate(times)
    ]
    assert moved(stores, tmp_path / name, events) == everything(stores[0])
    with train(tmp_path / name, tmp_path / "model", progress=False, **QUICK | {"epochs": 1}) as ranker:
        assert sorted(one.item for one in ranker.rank([], top_k=100).items) == sorted(IDS)


def test_a_spreadsheet_finds_no_formula_and_parquet_holds_the_ids_themselves(stores, tmp_path):
    stores[0].append([(id, Event(id, "=A1", NOW)) for id in FORMULAS])
    export_log(stores[0], text := io.StringIO(newline=""))
    _, *rows = csv.reader(text.getvalue().splitlines())
    assert {cell[0] for row in rows for cell in row[:3]} == {"'"}
    export_log(stores[0], tmp_path / "out.parquet")
    assert set(duckdb.sql(f"SELECT item FROM '{tmp_path}/out.parquet'").fetchall()) == set(zip(FORMULAS))


def test_an_ordinary_export_has_nothing_added(stores):
    stores[0].append([("u", Event("Film 1, part 2", "-1", NOW)), ("u", Event("007", "none", NOW + 0.75))])
    export_log(stores[0], text := io.StringIO(newline=""))
    assert text.getvalue() == (
        'user,item,action,timestamp\r\nu,"Film 1, part 2",-1,1767225600.25\r\nu,007,none,1767225601\r\n'
    )


@pytest.mark.parametrize("name", NAMES)
def test_impressions_keep_their_ids_too(stores, tmp_path, name):
    store = stores[0]
    store.add_impressions([slate(f"s{n}", user, IDS, context={"c": "=1"}) for n, user in enumerate(IDS)])
    store.append([(IDS[0], label(IDS[1], impression="s0")[1])])
    log = read_back(tmp_path / name, export_impressions(store, tmp_path / name))
    assert (log.user_ids, log.item_ids, log.context["c"].values) == (sorted(IDS), sorted(IDS), ["=1"])


def test_inspect_ends_with_what_looks_wrong(capsys):
    inspect(str(CASES / "zeros.csv"), items=CASES / "items-clean.csv")
    assert "covers 6 of the log's 12 items.\n" in (said := capsys.readouterr().out)
    assert "lists of text\n\nWhat looks wrong\n- For 6" in said
    assert said.endswith("add --ids numbers\n")
    inspect(str(CASES / "zeros.csv"), True, CASES / "items-clean.csv", ids="numbers")
    found = json.loads(capsys.readouterr().out)
    assert (found["items_covered"], found["warnings"]) == (12, [])

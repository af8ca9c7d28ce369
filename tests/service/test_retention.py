# ruff: noqa: F811
"""A store keeps everything until it is told otherwise, and says what it lets go."""

import pytest

from jagrank.models.stores.retention import retention_of
from jagrank.models.stores.store import MAX_EVENTS, Event
from jagrank.service.engine import threaded_store
from tests.servers import eventually, server_process, serving
from tests.service.test_cli import jagrank  # noqa: F401

IN_2023, DAY = 1_680_000_000, 86_400
FLAGS = "--label", "click", "--slate-col", "page"


@pytest.fixture
def log(tmp_path):
    """120 impressions over 240 days of 2023."""
    rows = (f"{n},u{n % 7},a,{IN_2023 + 2 * DAY * n},{n % 2}\n" for n in range(120))
    (path := tmp_path / "shown.csv").write_text("page,user,item,time,click\n" + "".join(rows))
    return path


def kept(store):
    return len(list(store.impressions()))


def test_an_old_log_outlives_todays_impressions(jagrank, model, log, location, store, monkeypatch):
    monkeypatch.setattr(threaded_store, "_CHORE_SECONDS", 0.01)
    jagrank("import", log, "--store", location, *FLAGS)
    with serving(model, store=location) as server:
        server.post("/v1/impressions", json={"impressions": [{"id": "s", "user": "ada", "items": ["a"]}]})
        for _ in range(3):  # rounds of its chores
            server.service._store.size = None
            eventually(lambda: server.service._store.size)
        assert server.metric("jagrank_store_bytes") > 10_000 < server.metric("jagrank_store_free_bytes")
    assert kept(store) == 121


def test_retention_is_the_stores_and_changes_only_when_asked(jagrank, model, log, location, store):
    def import_with(*flags):
        code, output = jagrank("import", log, "--store", location, *FLAGS, *flags)
        assert not code
        return output

    import_with()
    with server_process("serve", model, "--store", location, "--keep-impressions", 90) as server:
        assert "for 90 days from their arrival, and not forever. 0 impressions" in server.log()
    assert "keeps" not in import_with()
    with serving(model, store=location):
        assert (kept(store), retention_of(store)) == (120, 90 * DAY)

    assert "120 impressions arrived earlier than that" in import_with("--keep-impressions", 1e-9)
    assert kept(store) == 0
    assert "now keeps impressions forever" in import_with("--keep-impressions", "forever")
    assert (kept(store), sum(len(store.history(user)) for user in store.users())) == (120, 60)
    for bad in "0", "-1", "nan", "never", "1e6":
        assert "`forever`, or a number" in jagrank("import", log, model, "--keep-impressions", bad)[0]


def test_import_says_what_the_limit_on_a_history_leaves_out(jagrank, location, store, tmp_path):
    def import_rows(moments, header="user,item,time", row="u,i{0},{0}", flags=()):
        lines = [header, *(row.format(IN_2023 + moment) for moment in moments)]
        (path := tmp_path / "log.csv").write_text("\n".join(lines))
        return jagrank("import", path, "--store", location, *flags)[1]

    assert "Left out 50 old events" in import_rows(range(MAX_EVENTS + 50))
    for _ in range(2):
        assert import_rows(range(-7, 0)).startswith("Stored 0 events; 0 were there already.\nLeft out 7 old")
    assert "Left out 3 older events of the stored" in import_rows(range(20_000, 20_003))
    labels = import_rows(range(30_000, 30_004), "user,item,time,click", "u,a,{0},1", ("--label", "click"))
    assert "Left out 4 older events of the stored" in labels
    history = store.history("u")
    assert (len(history), history[0]) == (MAX_EVENTS, Event(f"i{IN_2023 + 57}", None, IN_2023 + 57))
    assert history[-1].timestamp == IN_2023 + 30_003

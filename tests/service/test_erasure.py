"""An erased user's id leaves the SQLite files."""

import random
import sqlite3
from contextlib import closing

import pytest

from jagrank.models.errors import StoreError
from jagrank.models.stores import rewrites
from jagrank.models.stores.sqlite import file as sqlite_file
from jagrank.models.stores.sqlite.store import SqliteStore
from jagrank.models.stores.store import Event, Impression
from jagrank.service.engine import threaded_store
from tests.servers import eventually, serving

USERS = [f"user-{number:04}-of-many" for number in range(300)]


def traces(folder, users):
    """Only while no write runs: closing a file lets go of all this process's locks on it."""
    found = b"".join(path.read_bytes() for path in folder.glob("store.db*"))
    return [user for user in users if user.encode() in found]


def rewritten(caplog):
    return sum(message.startswith("Erased users are gone") for message in caplog.messages)


@pytest.fixture(autouse=True)
def heard(caplog):
    caplog.set_level("INFO", "jagrank")


def test_a_server_removes_the_copies_that_erasing_missed_even_after_a_restart(
    shop, tmp_path, monkeypatch, caplog
):
    choose, gone = random.Random(0), USERS[:100]
    with closing(SqliteStore(tmp_path / "store.db")) as store:
        store.append([(choose.choice(USERS), Event("item", "view", n, str(n))) for n in range(12_000)])
        store.add_impressions([Impression(str(n), choose.choice(USERS), ["a"], {}, n, 1) for n in range(999)])
        for user in gone:
            store.erase(user)
        kept = store.history(USERS[-1])
    assert traces(tmp_path, gone), "SQLite left no copies, so this test shows nothing"
    monkeypatch.setattr(rewrites, "_LONGEST_WAIT_SECONDS", 0)
    monkeypatch.setattr(threaded_store, "_CHORE_SECONDS", 0.05)
    with serving(shop / "model", store=str(tmp_path / "store.db")) as server:
        eventually(lambda: rewritten(caplog))
        assert server.delete(f"/v1/users/{USERS[100]}/events").json()["erased"]
        eventually(lambda: rewritten(caplog) == 2)
        assert traces(tmp_path, USERS) == USERS[101:]
        assert len(server.get(f"/v1/users/{USERS[-1]}/events").json()["events"]) == len(kept)
    assert rewritten(caplog) == 2


def test_a_rewrite_waits_its_time_and_is_tried_again_if_a_reader_kept_the_journal(
    tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(sqlite_file, "PATIENCE_SECONDS", 0.05)
    with closing(SqliteStore(path := tmp_path / "store.db")) as store:
        store.finish_erasures()
        assert not path.exists()
        store.append([(USERS[0], Event("item", None, 1))])
        with closing(sqlite3.connect(path)) as reader:
            reader.executescript("BEGIN; SELECT * FROM events")
            store.erase(USERS[0])
            monkeypatch.setattr(rewrites, "_BYTES_PER_SECOND", 1)
            store.finish_erasures()
            monkeypatch.setattr(rewrites, "_BYTES_PER_SECOND", 1e18)
            with pytest.raises(StoreError, match="long read"):
                store.finish_erasures()
        assert not rewritten(caplog)
        store.finish_erasures()
        assert rewritten(caplog) and not traces(tmp_path, USERS[:1])

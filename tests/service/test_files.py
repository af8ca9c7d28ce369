# ruff: noqa: F811
"""The files that commands write: private, safe to open, and never in an input's place."""

import csv
import shutil
import stat
import subprocess
import sys
import tempfile
from contextlib import closing

import pytest

from jagrank.models.disk import scratch_folder
from jagrank.models.stores import open_store, own_files
from tests.formats.test_store_format_2 import load
from tests.models.test_ranker import IDS
from tests.service.test_cli import jagrank  # noqa: F401

FORMULAS = ["=2+2", "+1+1", "-1+1", "@SUM(A1)"]


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture
def log(tmp_path):
    rows = (f"{user},{item}\n" for user in (*FORMULAS, "-5", "ada") for item in IDS[:2])
    (path := tmp_path / "log.csv").write_text("user,item\n" + "".join(rows))
    return path


def test_files_of_users_data_are_their_owners_alone(jagrank, model, log, tmp_path):
    jagrank("import", log, model)
    with closing(open_store(None, model)) as store:
        store.history("ada")
        assert [mode(file) for file in own_files(store) if file.exists()] == [0o600] * 3
    out = tmp_path / "out.csv"
    for command in (
        ["backup", model],
        ["export", model],
        ["export", model, "--impressions"],
        ["recommend", model, log],
    ):
        for before, after in (None, 0o600), (0o644, 0o600), (0o640, 0o640):
            out.chmod(before) if before else out.unlink(missing_ok=True)
            assert (jagrank(*command, "--out", out)[0], mode(out)) == (0, after)
    jagrank("backup", model, "--out", out)
    jagrank("restore", out, "--store", tmp_path / "restored.db")
    assert mode(tmp_path / "restored.db") == 0o600


def test_an_older_store_becomes_private_as_it_is_upgraded(tmp_path):
    load(2, str(path := tmp_path / "store.db"))
    path.chmod(0o644)
    with closing(open_store(None, tmp_path)) as store:
        store.settings()
        assert {mode(file) for file in own_files(store) if file.exists()} == {0o600}


def test_the_next_run_clears_what_a_killed_backup_left(jagrank, model, log, tmp_path, monkeypatch):
    def copies():
        return [file for place in (temporary, backups) for file in place.glob(".*/*") if file.stat().st_size]

    killed_midway = (
        "import os, jagrank.service.backups.sqlite as sqlite, jagrank.service.cli as cli;"
        "sqlite.portable = lambda _: os.kill(os.getpid(), 9); cli.main()"
    )
    for folder in (temporary := tmp_path / "tmp"), (backups := tmp_path / "backups"):
        folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    jagrank("import", log, model)
    arguments = "backup", model, "--out", backups / "backup"
    assert subprocess.run([sys.executable, "-c", killed_midway, *arguments]).returncode == -9
    assert copies() and {mode(file.parent) for file in copies()} == {0o700}

    with scratch_folder() as in_use:
        assert not jagrank(*arguments)[0]
        assert ([*temporary.iterdir()], [*backups.iterdir()]) == ([in_use], [backups / "backup"])


def test_no_cell_of_a_recommendation_is_a_formula(jagrank, model, log, tmp_path):
    jagrank("recommend", model, log, "--out", out := tmp_path / "top.csv", "--top-k", 1)
    users = {row["user_id"] for row in csv.DictReader(out.read_text().splitlines())}
    assert users == {*(f"'{formula}" for formula in FORMULAS), "-5", "ada"}


def test_no_command_overwrites_what_it_reads(jagrank, model, log, tmp_path):
    def everything():
        return {file: file.read_bytes() for file in tmp_path.rglob("[!.]*") if file.is_file()}

    jagrank("import", log, model)
    (parts := tmp_path / "parts").mkdir()
    part = shutil.copy(log, parts / "day.csv")
    (tmp_path / "symlink.csv").symlink_to(log)
    (tmp_path / "hardlink.csv").hardlink_to(log)
    before = everything()
    for command in [
        *(
            ("recommend", model, log, "--out", tmp_path / name)
            for name in ("log.csv", "symlink.csv", "hardlink.csv")
        ),
        ("recommend", model, parts, "--out", part),
        ("recommend", model, parts / "*.csv", "--out", part),
        *(
            (name, model, "--out", model / file)
            for name in ("export", "backup")
            for file in ("store.db", "store.db-wal")
        ),
        ("export", model, "--out", model / "2" / "settings.json"),
        ("vectors", model, "--out", model / "2" / "vectors.parquet"),
        ("report", model, "--html", model / "2" / "report.json"),
    ]:
        assert "which this command reads" in jagrank(*command)[0], command
    assert everything() == before

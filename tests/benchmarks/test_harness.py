import json
import sys
from types import SimpleNamespace

import pytest
import torch

from benchmarks import chart, datasets, timing
from benchmarks.__main__ import main

CPU = torch.device("cpu")


def test_speedup_is_the_peers_median_over_ours(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    turns = []

    def taking(name, seconds):
        def call():
            clock.now += seconds
            turns.append(name)
            return torch.ones(2)

        return call

    (row,) = timing.compare("case", taking("ours", 0.25), {"slow": taking("slow", 1.0)}, CPU)
    assert (row["peer"], row["speedup"], row["ours_ms"], row["peer_ms"]) == ("slow", 4, 250, 1000)
    assert turns == ["ours", "slow"] * 7


@pytest.mark.parametrize("wrong", [torch.tensor([1, 1.01]), torch.tensor([1, torch.nan]), torch.ones(1)])
def test_a_peer_that_disagrees_is_not_timed(wrong):
    with pytest.raises(ValueError, match="case: other"):
        timing.compare("case", lambda: [torch.ones(2)], {"other": lambda: [wrong]}, CPU)


def test_lengths_come_from_the_log_or_are_skipped(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("JAGRANK_DATA_DIR", str(tmp_path))
    (tmp_path / "movielens-small").mkdir()
    (tmp_path / "movielens-small" / "ratings.csv").write_text("user,item\n1,a\n2,a\n1,b\n1,c\n")
    assert set(datasets.lengths("movielens-small", 50, longest=2)) == {1, 2}
    assert datasets.lengths("beauty", 50) is None
    assert "beauty" in capsys.readouterr().err
    monkeypatch.delenv("JAGRANK_DATA_DIR")
    assert datasets.lengths("movielens-small", 50) is None
    assert "JAGRANK_DATA_DIR is not set" in capsys.readouterr().err


def test_rows_reach_the_json_and_the_chart(tmp_path, monkeypatch):
    pytest.importorskip("matplotlib")
    rows = [{"case": "toy", "peer": "padded", "speedup": 2.5}, {"case": "memory", "bytes": 3}]
    monkeypatch.setitem(sys.modules, "benchmarks.cache", SimpleNamespace(run=lambda device, quick: rows))
    main(["cache", "--quick", "--json", str(tmp_path / "out.json")])
    report = json.loads((tmp_path / "out.json").read_text())
    assert (report["rows"], report["hardware"]["threads"]) == (rows, torch.get_num_threads())
    chart.draw(tmp_path / "out.json", tmp_path / "out.svg")
    assert "2.5x" in (tmp_path / "out.svg").read_text()

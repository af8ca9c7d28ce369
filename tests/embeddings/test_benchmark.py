import json

import pytest
import torch

from benchmarks import cache
from benchmarks.cache import chart, training
from benchmarks.cache.streams import QUICK, DriftingZipf
from jagrank.models.embeddings.trainable import TrainableTable


def test_every_case_runs_and_the_chart_is_drawn(tmp_path, monkeypatch):
    pytest.importorskip("matplotlib")
    monkeypatch.setattr(cache, "online_retail", lambda: None)
    rows = list(cache.run(torch.device("cpu"), quick=True))
    kinds = {row["case"].split()[0].strip(",") for row in rows}
    assert kinds == {"rows", "planner", "waiting", "serving", "starting", "training"}
    assert all(row["peer_ms"] > 0 for row in rows if row["case"].startswith("waiting"))
    (tmp_path / "rows.json").write_text(json.dumps({"rows": rows}))
    chart.draw(tmp_path / "rows.json", tmp_path / "chart.svg")
    assert "Belady" in (tmp_path / "chart.svg").read_text()


@pytest.mark.gpu
def test_the_training_peers_reach_our_weights_and_a_wrong_table_is_caught(device, monkeypatch):
    monkeypatch.setattr(training, "REPEATS", 1)
    workload = training.Workload(DriftingZipf(QUICK.items), QUICK, device)
    assert {row["peer"] for row in training.against_peers(workload)} == {
        "host-resident table",
        "static cache",
    }
    with pytest.raises(ValueError, match="differs"):
        workload.run(TrainableTable(workload.state.to(device, copy=True)))  # never writes back

# ruff: noqa: F811
"""`recommend` and `vectors`."""

import shutil

import numpy as np
import pandas as pd
import pytest

from jagrank.service.releases import bulk
from jagrank.service.releases.tables import write_table
from tests.servers import serving
from tests.service.test_cli import jagrank  # noqa: F401
from tests.service.test_following import report
from tests.service.test_splits import split


@pytest.mark.parametrize(
    ("kind", "log", "out"), [("shop", "events.csv", "top.parquet"), ("news", "impressions.csv", "top.csv")]
)
def test_recommend_gives_the_servers_own_lists(jagrank, kind, log, out, request, tmp_path, monkeypatch):
    site, out = request.getfixturevalue(kind), tmp_path / out
    model = shutil.copytree(site / "model", tmp_path / "model")
    monkeypatch.setattr(bulk, "CHUNK_ROWS", 100)
    with serving(model) as server:
        split(server, {"1": 0.5, "2": 0.5}).raise_for_status()
        report(server) if kind == "news" else jagrank("import", site / log, model)
        assert jagrank("recommend", model, site / log, "--out", out, "--top-k", 3)[0] == 0
        found = pd.read_csv(out) if out.suffix == ".csv" else pd.read_parquet(out)
        assert list(found) == ["user_id", "rank", "item_id", "score"]
        assert set(found.user_id) == set(pd.read_csv(site / log).filter(like="user").iloc[:, 0])
        for user, own in [*found.groupby("user_id")][::10]:
            items = server.rank(user=user, top_k=3).json()["items"]
            assert own["rank"].tolist() == [1, 2, 3]
            assert own.item_id.tolist() == [item["item"] for item in items]
            assert own.score.tolist() == pytest.approx([item["score"] for item in items], abs=1e-4)


def test_vectors_are_the_models(jagrank, model, ranker, tmp_path, monkeypatch):
    monkeypatch.setattr(bulk, "CHUNK_ROWS", 300)
    assert jagrank("vectors", model, "--out", tmp_path / "vectors.parquet")[0] == 0
    found = pd.read_parquet(tmp_path / "vectors.parquet")
    assert found.item_id.tolist() == ranker.model.vocabulary.ids.tolist()
    assert np.array_equal(np.stack(found.vector), ranker.model.vectors.numpy())
    assert "must end in .parquet" in jagrank("vectors", model, "--out", tmp_path / "vectors.csv")[0]
    assert "cannot write" in jagrank("vectors", model, "--out", tmp_path / "no" / "vectors.parquet")[0]


def test_a_table_keeps_odd_ids_and_is_written_whole_or_not_at_all(tmp_path):
    def chunks():
        yield chunk
        raise KeyboardInterrupt

    chunk, out = {"id": ["007", "é,\n'\"", "NA"], "rank": np.arange(3)}, tmp_path / "it's.parquet"
    assert write_table(out, [{"id": [], "rank": np.arange(0)}, chunk]) == 3
    with pytest.raises(KeyboardInterrupt):
        write_table(out, chunks())
    assert (pd.read_parquet(out).id.tolist(), [*tmp_path.iterdir()]) == (chunk["id"], [out])

"""Architectures that users write."""

import json
import subprocess
from pathlib import Path

import pytest
import torch

from jagrank.models import InputError, Ranker, Transformer, register_architecture, train
from jagrank.models.networks import architectures
from jagrank.models.scoring.forward import Forward
from tests.models.test_train_function import QUICK
from tests.servers import JAGRANK, server_process

EXAMPLE = Path(__file__).parents[2] / "examples" / "recent_attention.py"
HISTORY = ["pro-tent-red", "pro-tent-blue"]


@pytest.fixture(autouse=True)
def forget(monkeypatch):
    """Returns to the built-in architectures, now or when called."""

    def forget():
        monkeypatch.setattr(architectures, "_registered", dict(architectures.BUILT_IN))

    forget()
    return forget


def test_the_example_trains_and_serves_from_the_command_line(shop, tmp_path, monkeypatch):
    assert len(EXAMPLE.read_text().splitlines()) < 60
    monkeypatch.chdir(EXAMPLE.parents[1])
    plugin = "--plugin", "examples.recent_attention"
    command = *JAGRANK, "train", shop / "events.csv", "--out", tmp_path, "--arch", "recent", "--epochs", "3"
    subprocess.run([*command, *plugin], check=True, capture_output=True)
    report = json.loads((tmp_path / "1" / "report.json").read_text())
    assert report["model"]["ndcg@10"] > report["popularity"]["ndcg@10"]
    with pytest.raises(
        InputError, match=r"'recent' is not installed; pass --plugin examples\.recent_attention"
    ):
        Ranker.load(tmp_path)
    with server_process("serve", tmp_path, *plugin) as server:
        assert len(server.rank(history=HISTORY).json()["items"]) == 10


def test_an_entry_point_is_found_and_its_package_is_named_when_it_is_gone(
    shop, tmp_path, monkeypatch, forget
):
    (info := tmp_path / "site" / "acme_rankers-1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: acme-rankers\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[jagrank.architectures]\nacme = acme_rankers:Acme\n")
    info.with_name("acme_rankers.py").write_text(
        "from jagrank.models import Transformer\nclass Acme(Transformer): ..."
    )
    with monkeypatch.context() as installed:
        installed.syspath_prepend(info.parent)
        ranking = train(shop / "events.csv", tmp_path / "model", arch="acme", **QUICK).rank(HISTORY)
        forget()
        assert Ranker.load(tmp_path / "model", device="cpu").rank(HISTORY) == ranking
    forget()
    with pytest.raises(InputError, match="'acme' is not installed; install the package acme-rankers"):
        Ranker.load(tmp_path / "model")


def test_a_subclass_of_the_transformer_is_scored_as_itself(shop, tmp_path):
    @register_architecture("mirrored")
    class Mirrored(Transformer):
        def encode(self, *arguments, **options):
            users, memory = encoding = super().encode(*arguments, **options)
            return encoding._make((-users, memory))

    ranker = train(shop / "events.csv", tmp_path, arch="mirrored", **QUICK)
    served = ranker.rank(HISTORY)
    ranker.scorer.forward = Forward(ranker.model.network)
    assert ranker.rank(HISTORY) == served


def test_an_architecture_that_sees_later_events_is_refused(tmp_path):
    @register_architecture("peeking")
    class Peeking(Transformer):
        def encode(self, rows, histories, **options):
            encoding = super().encode(rows, histories, **options)
            return encoding._replace(users=encoding.users + torch.sum(rows[histories.items.values]))

    with pytest.raises(InputError, match="see later events"):
        train(tmp_path / "absent.csv", tmp_path, arch="peeking")
    with pytest.raises(InputError, match="is built in"):
        register_architecture("hstu")(Peeking)

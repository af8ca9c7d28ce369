"""`jagrank.models.train`, as a user calls it."""

import sys

import pandas as pd
import polars as pl
import pyarrow.csv
import pytest

from jagrank.models import InputError, Ranker, RequestError, train
from jagrank.models.scoring.fused.forward import FusedForward
from tests.models.test_training import weights

QUICK = {"epochs": 1, "max_history": 16, "device": "cpu", "split": "none"}


def test_a_table_and_the_same_rows_in_a_file_give_the_same_model(shop, tmp_path, capsys):
    for read in str, pd.read_csv, pl.read_csv, pyarrow.csv.read_csv:
        events, items = read(shop / "events.csv"), read(shop / "items.csv")
        with train(
            events, tmp_path, items, target_actions=["cart", "view"], progress=False, **QUICK
        ) as ranker:
            assert weights(tmp_path, ranker.version) == weights(tmp_path, 1)
    assert ranker.report["version"] == ranker.version == 4
    assert list(ranker.rank(["pro-tent-red"], top_k=1).items[0].actions) == ["cart", "view"]
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("notebook", [False, True])
def test_progress_is_a_bar_in_a_notebook_and_lines_in_a_log(shop, tmp_path, capsys, monkeypatch, notebook):
    if notebook:
        monkeypatch.setitem(sys.modules, "ipykernel", None)
    train(shop / "events.csv", out=tmp_path, **QUICK).close()
    shown = capsys.readouterr().err
    assert ("\rEpoch 1 |" in shown, "\nEpoch 1\n" in shown) == (notebook, not notebook)


def test_the_size_is_kept_and_served_by_the_fused_kernel(shop, tmp_path):
    train(shop / "events.csv", tmp_path, width=168, layers=1, heads=6, **QUICK).close()
    with Ranker.load(tmp_path, device="cpu") as ranker:
        assert (ranker.settings.width, ranker.settings.layers, ranker.settings.heads) == (168, 1, 6)
        assert isinstance(ranker.scorer.forward, FusedForward)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"width": 65}, "--width 65 must be a multiple of --heads 2"),
        ({"width": 10, "heads": 4, "arch": "hstu"}, "multiple of --heads 4"),
        ({"width": 66}, "is 33, and must be even"),
        ({"width": 1024}, "attention takes at most 256"),
        ({"layers": 0}, "--layers must be a whole number from 1"),
        ({"epochs": 1.5}, "--epochs must be a whole number"),
        ({"split": "random"}, "--split must be"),
        ({"arch": "lstm"}, "choose one of transformer, hstu, dien"),
        ({"plugin": "no_such_module"}, "--plugin no_such_module: No module"),
    ],
)
def test_what_cannot_work_is_refused_before_the_log_is_read(tmp_path, flags, words):
    with pytest.raises(InputError, match=words):
        train(tmp_path / "absent.csv", tmp_path / "model", **flags)


def test_a_misspelled_keyword_is_refused(ranker):
    with pytest.raises(TypeError, match=r"no keyword 'epoch'.* epochs"):
        train("events.csv", epoch=1)
    with pytest.raises(TypeError, match="topk"):
        ranker.rank([], topk=1)
    with pytest.raises(RequestError, match=r"^user: only a server"):
        ranker.rank(user="ada")


def test_the_best_effort_tries_trees_and_keeps_only_a_plan_that_gains(shop, tmp_path, monkeypatch):
    tried, marks = [], iter([0.2, 0.1, 0.15, 0.1, 0.3, 0.25])

    def trial(_, plan, *__):
        tried.append((plan.options.width, plan.options.layers))
        return next(marks)

    monkeypatch.setattr("jagrank.models.training.run._trial", trial)
    with train(shop / "events.csv", tmp_path, effort="best", epochs=1, max_history=16) as ranker:
        assert tried == [*[(64, 2)] * 4, (64, 3), (128, 3)]
        assert (ranker.settings.width, ranker.settings.layers) == (64, 3)
        assert ranker.report["parts"]["trees"]["worth"] is not None


def test_the_quick_effort_leaves_out_ease_and_an_unknown_one_is_named(shop, tmp_path):
    with train(shop / "events.csv", tmp_path, effort="quick", epochs=1, max_history=16) as ranker:
        assert "company" in ranker.report["parts"] and not {"ease", "trees"} & set(ranker.report["parts"])
    with pytest.raises(InputError, match="--effort must be quick, default or best, not 'most'"):
        train(shop / "events.csv", tmp_path, effort="most")

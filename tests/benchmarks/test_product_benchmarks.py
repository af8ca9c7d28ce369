"""The product's benchmarks at toy sizes: every peer must agree with ours."""

import pytest
import torch

from benchmarks import catalogue, learning, quality, releases, serving

CPU = torch.device("cpu")


def test_the_in_process_peers_give_our_replies(public_data):
    rows = list(serving.run(CPU, quick=True, only="^(in-process|returning|memory)"))
    assert [row["peer"] for row in rows] == ["padded-32", "pytorch-best", "padded-32", *["uncached"] * 2]


def test_the_json_libraries_give_our_replies(public_data):
    pytest.importorskip("msgspec")
    assert len(list(serving.run(CPU, quick=True, only="^codecs"))) == 4


def test_quality_gives_the_published_popularity_figure(public_data):
    (lastfm,) = quality.run(CPU, quick=True, only="default/lastfm")
    assert lastfm["popularity_hr@10"] == 0.044
    assert lastfm["lead_on_popularity"][0] > 0


def test_the_race_with_rectools_ranks_each_users_last_event(public_data):
    quick, default, *_ = learning.run(CPU, quick=True, only="lastfm")
    assert (quick["model"], default["settings"]) == ("jagrank", "--effort default")
    assert list(learning._gains([["a", "b", "c"], ["a"]], [["x", "c"], ["a", "b"]])) == [0.5, 0]


def test_rules_and_explanations_on_a_small_catalogue(public_data):
    explained, *ruled = catalogue.run(CPU, quick=True, only="explanations|rules/in-process")
    assert explained["named_drop"] > explained["random_drop"]
    assert [row["of"] for row in ruled] == ["100 candidates", "whole catalogue"]


def test_the_releases_benchmark_runs_its_experiments():
    assert [row["share"] for row in releases.run(CPU, quick=True, only="experiment")] == [0.5, 0.1]

"""`--text-model`, with a static table that the test writes, and with a real encoder from the Hub."""

import dataclasses
import json
import os
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

from jagrank.models import InputError, Ranker, train
from jagrank.models.catalogue.encoder import TextEncoder
from tests.service.test_cli import jagrank  # noqa: F401

# No item of the log is called by the second word of its topic.
TOPICS = ("tent", "shelter"), ("guitar", "banjo"), ("kettle", "teapot"), ("novel", "saga")
EACH = 30


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """A model of the model2vec kind, in which a topic's words lie close."""
    folder, words = tmp_path_factory.mktemp("table"), [word for topic in TOPICS for word in topic]
    model = {"type": "WordLevel", "unk_token": "?", "vocab": {x: n for n, x in enumerate([*words, "?"])}}
    parts = {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "Whitespace"}, "model": model}
    (folder / "tokenizer.json").write_text(json.dumps(parts))
    vectors = np.vstack([np.eye(len(TOPICS)).repeat(2, 0), np.zeros(len(TOPICS))])
    vectors += 0.01 * np.random.default_rng(0).standard_normal(vectors.shape)
    safetensors.numpy.save_file({"embeddings": vectors.astype(np.float16)}, folder / "model.safetensors")
    return folder


@pytest.fixture(scope="module")
def inputs():
    random = np.random.default_rng(0)
    items = pd.DataFrame([(f"{x}-{n}", x) for x, _ in TOPICS for n in range(EACH)], columns=["item", "name"])
    events = [(n, f"{TOPICS[n % 4][0]}-{x}") for n in range(300) for x in random.permutation(EACH)[:5]]
    return {"log": pd.DataFrame(events, columns=["user", "item"]), "items": items, "progress": False}


@pytest.fixture(scope="module")
def folder(table, inputs, tmp_path_factory):
    train(**inputs, out=(out := tmp_path_factory.mktemp("model")), text_model=table, epochs=4).close()
    return out


def best_new_item(folder, word):
    with Ranker.load(folder) as ranker:
        ranker.add_items([{"item": other, "name": other} for _, other in TOPICS])
        items = ranker.rank([f"{word}-1", f"{word}-2"], [other for _, other in TOPICS]).items
    return items[0].item if items[0].score > items[1].score else None


def test_a_new_item_is_known_by_words_that_training_never_saw(folder):
    assert [best_new_item(folder, word) for word, _ in TOPICS] == [other for _, other in TOPICS]


def test_without_the_extra_a_version_serves_and_says_what_new_items_lack(folder, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    assert best_new_item(folder, "tent") is None
    assert "without their text" in caplog.text and ".[text]" in caplog.text


def test_a_text_model_that_cannot_work_is_refused_with_the_cause(table, inputs, tmp_path):
    def refusal(model, **changes):
        with pytest.raises(InputError) as error:
            train(**inputs | changes, out=tmp_path / "model", text_model=model)
        return str(error.value)

    assert "needs an item file" in refusal(table, items=None)
    assert "tokenizer.json" in refusal(tmp_path)
    assert "found no folder" in refusal(tmp_path / "absent")
    (tmp_path / "tokenizer.json").write_bytes((table / "tokenizer.json").read_bytes())
    assert "neither onnx/model.onnx nor a static table" in refusal(tmp_path)
    (tmp_path / "model.onnx").write_text("not a graph")
    assert "will not run" in refusal(tmp_path)


def test_a_static_model_is_read_by_its_table_though_it_ships_a_graph(table, tmp_path):
    (both := shutil.copytree(table, tmp_path / "both")).joinpath("model.onnx").write_text("other inputs")
    np.testing.assert_array_equal(*(TextEncoder.fetch(str(x)).encode(["tent"]) for x in (both, table)))


def test_pooling_and_prefixes_follow_the_model_s_configuration(table, tmp_path):
    shutil.copy(table / "tokenizer.json", tmp_path)
    (tmp_path / "model.onnx").write_text("a graph")
    (tmp_path / "1_Pooling").mkdir()
    pooling = {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}
    (tmp_path / "1_Pooling/config.json").write_text(json.dumps(pooling))
    prompts = {"prompts": {"query": "guitar ", "passage": "kettle "}}
    (tmp_path / "config_sentence_transformers.json").write_text(json.dumps(prompts))
    plain = TextEncoder.fetch(str(table))
    first_token = dataclasses.replace(TextEncoder.fetch(str(tmp_path)), weights=plain.weights)
    np.testing.assert_allclose(first_token.encode(["tent"]), plain.encode(["kettle"]))
    np.testing.assert_allclose(first_token.encode(["tent"], are_queries=True), plain.encode(["guitar"]))


@pytest.mark.skipif(not os.environ.get("JAGRANK_DATA_DIR"), reason="it downloads 90 MB")
def test_a_real_encoder_knows_synonyms_whatever_its_batch():
    encoder = TextEncoder.fetch("Xenova/all-MiniLM-L6-v2")
    vectors = encoder.encode(texts := ["red lipstick", "crimson lip colour", "camping stove", "", "é " * 999])
    assert vectors[0] @ vectors[1] > vectors[0] @ vectors[2] + 0.3
    assert not vectors[3].any()
    np.testing.assert_allclose(encoder.encode(texts[2:3])[0], vectors[2], atol=1e-5)


def test_retraining_describes_the_items_that_have_come_since(jagrank, folder, inputs, tmp_path):  # noqa: F811
    new = pd.DataFrame([(other, other) for _, other in TOPICS], columns=["item", "name"])
    later = [(f"late-{user}", item) for user, item in inputs["log"][:500].to_numpy()]
    pd.concat([inputs["items"], new]).to_csv(items := tmp_path / "items.csv", index=False)
    events = pd.concat([inputs["log"], pd.DataFrame(later, columns=["user", "item"])])
    events.to_csv(log := tmp_path / "events.csv", index=False)
    model = shutil.copytree(folder, tmp_path / "model")
    assert "Version 2 continues" in jagrank("retrain", model, log, "--items", items)[1]
    with Ranker.load(model, version=2) as ranker:
        best = [ranker.rank([f"{word}-1", f"{word}-2"], list(new.item)).items[0].item for word, _ in TOPICS]
    assert best == list(new.item)

import json
import re
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from jagrank.models import InputError, Ranker
from jagrank.models.catalogue.vocabulary import texts_at
from jagrank.models.requests.rank import RANK
from jagrank.models.selfcheck import check_scores
from jagrank.models.storage import files
from jagrank.models.storage.arrays import map_arrays
from jagrank.models.storage.folder import add_version, load_version
from jagrank.models.storage.versions import prune, versions_in
from tests.models.damage import DAMAGE, change_array


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_damaged_version_is_refused_and_the_one_before_it_serves(model, cause, caplog):
    DAMAGE[cause](model / "2")
    with pytest.raises(InputError, match=f"2 will not load: .*{cause}"):
        Ranker.load(model, version=2)
    assert Ranker.load(model).version == 1
    assert cause in caplog.text


def test_writers_at_once_each_get_a_whole_version_that_others_may_read(model, ranker):
    _, contents = load_version(model)
    with ThreadPoolExecutor(4) as writers:
        assert sorted(writers.map(lambda _: add_version(model, contents), range(4))) == [3, 4, 5, 6]
    assert Ranker.load(model).rank(["pro-tent-red"]).items == ranker.rank(["pro-tent-red"]).items
    assert len({stat.S_IMODE(file.stat().st_mode) for file in (model / "6").iterdir()}) == 1


def test_a_wrong_folder_gets_a_hint(model):
    for folder, version, hint in (
        (model / "1", None, "name its parent"),
        (model, 7, "it has 1, 2"),
        (model / "x", None, "jagrank train"),
    ):
        with pytest.raises(InputError, match=hint):
            Ranker.load(folder, version=version)


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs Linux")
def test_a_large_file_is_mapped_and_not_read(model, monkeypatch):
    monkeypatch.setattr(files, "LARGEST_IN_MEMORY", 10_000)
    _, contents = load_version(model)
    mapped = [line.split() for line in Path("/proc/self/maps").read_text().splitlines() if str(model) in line]
    spans = [range(*(int(end, 16) for end in fields[0].split("-"))) for fields in mapped]
    counts, words = contents.stages.retriever, contents.vocabulary
    for array in contents.vectors.numpy(), words.slots, words.ids.data, counts.prior, *counts.neighbours:
        assert any(array.ctypes.data in span for span in spans)


@pytest.mark.parametrize("largest_in_memory", [0, 1 << 30])
def test_a_loaded_version_outlives_its_files(model, monkeypatch, largest_in_memory):
    monkeypatch.setattr(files, "LARGEST_IN_MEMORY", largest_in_memory)
    ranker = Ranker.load(model, version=2)
    expected = ranker.rank(["pro-tent-red"])
    shutil.copytree(model / "1", model / "2", dirs_exist_ok=True)
    assert ranker.rank(["pro-tent-red"]) == expected
    for file in (model / "2").iterdir():
        file.write_bytes(b"")
    assert ranker.rank(["pro-tent-red"]) == expected


def test_with_no_room_for_a_copy_a_version_is_read_into_memory_or_refused(model, monkeypatch):
    monkeypatch.setattr(files, "LARGEST_IN_MEMORY", 0)
    usage = shutil.disk_usage(model)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=0))
    ranker = Ranker.load(model, version=2)
    expected = ranker.rank(["pro-tent-red"])
    for file in (model / "2").iterdir():
        file.write_bytes(b"")
    assert ranker.rank(["pro-tent-red"]) == expected

    monkeypatch.setattr(files, "memory_size", lambda: 1_000)
    with pytest.raises(InputError, match="no disk has room for a copy"):
        Ranker.load(model, version=1)


@pytest.fixture(params=["shop", "news"])
def version(request, tmp_path):
    if request.param == "news":
        pytest.importorskip("duckdb")
    return shutil.copytree(request.getfixturevalue(request.param) / "model" / "2", tmp_path / "2")


def test_any_changed_byte_of_any_file_is_refused(version):
    random = np.random.default_rng(0)
    for file in sorted(set(version.iterdir()) - {version / files.CHECKSUMS}):
        whole = file.read_bytes()
        for at in random.integers(min(len(whole), 500)), random.integers(len(whole)):
            for damaged in whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]:
                file.write_bytes(damaged)
                with pytest.raises(InputError, match="will not load"):
                    load_version(version.parent)
        file.write_bytes(whole)
    (version / files.CHECKSUMS).unlink()
    with pytest.raises(InputError, match=files.CHECKSUMS):
        load_version(version.parent)


def refused_or_sound(version):
    """With checksums that fit, as good as a version of format 1, which has none."""
    files.seal(version)
    try:
        check_scores(ranker := Ranker.load(version.parent))
    except InputError:
        return True
    for history in [], texts_at(ranker.model.vocabulary.ids, np.arange(3)):
        job = ranker.resolve(RANK.parse({"history": history, "user": "reader-1"}))
        for item in json.loads(ranker.answer_as_json(job, ranker.scorer.score([job.query])[0]))["items"]:
            assert np.isfinite(item["score"]) and all(0 <= x <= 1 for x in item.get("actions", {}).values())
    return False


def test_each_damaged_setting_is_refused_or_harmless(version):
    def variants(value):
        if isinstance(value, dict):
            for key in value:
                yield {name: x for name, x in value.items() if name != key}
                yield from (value | {key: changed} for changed in variants(value[key]))
        else:
            others = None, "x", -1, 0, 10**12, 1.5, [], float("nan")
            yield from (others[at] for at in random.choice(len(others), 2, replace=False))
            yield from (value[:-1], value + value[:1]) if isinstance(value, list) and value else ()

    random, file, outcomes = np.random.default_rng(0), version / "settings.json", []
    for settings in variants(json.loads(file.read_text())):
        file.write_text(json.dumps(settings))
        outcomes.append(refused_or_sound(version))
    assert np.mean(outcomes) > 0.6


def test_an_array_of_another_shape_or_type_is_refused(version):
    changes = (
        lambda x: np.concatenate([x, x[:1]]) if len(x) else np.ones((1, *x.shape[1:]), x.dtype),
        lambda x: x.astype(np.float16),
        lambda x: x[..., None],
    )
    for file in sorted(set(version.glob("*.safetensors")) - {version / "network.safetensors"}):
        whole = file.read_bytes()
        for name, change in product(list(map_arrays(file)), changes):
            with np.errstate(over="ignore"):
                change_array(file.name, name, change)(version)
            any_length = re.search(r"marks|fixed.tags|fixed.tag_columns|\.cursor|^layers|by_tag", name)
            assert refused_or_sound(version) or (any_length and change is changes[0]), name
            file.write_bytes(whole)


def test_no_number_is_used_twice(model):
    _, contents = load_version(model)
    shutil.rmtree(model / str(add_version(model, contents)))
    assert add_version(model, contents) == 4


def test_a_refused_version_is_used_only_by_name(model):
    assert add_version(model, load_version(model)[1], "it is worse") == 3
    assert (Ranker.load(model).version, Ranker.load(model, version=3).version) == (2, 3)


def test_pruning_spares_the_newest_and_whatever_is_in_use(model):
    _, contents = load_version(model)
    for refusal in None, None, None, "worse", "worse":
        add_version(model, contents, refusal)
    with Ranker.load(model, version=2):
        assert prune(model, 1, lambda: [3]) == ([1, 4, 6], [2, 3])
    assert (prune(model, 1, list), versions_in(model)) == (([2, 3], []), [5, 7])

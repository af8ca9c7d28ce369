import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from jagrank.models import InputError, Ranker
from jagrank.models.storage.folder import add_version, load_version
from tests.models.damage import DAMAGE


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
def test_all_that_grows_with_the_catalogue_is_mapped_and_not_read(model):
    _, contents = load_version(model)
    mapped = [line.split() for line in Path("/proc/self/maps").read_text().splitlines() if str(model) in line]
    spans = [range(*(int(end, 16) for end in fields[0].split("-"))) for fields in mapped]
    counts, words = contents.counts, contents.vocabulary
    for array in contents.vectors.numpy(), words.slots, words.ids.data, counts.prior, *counts.neighbours:
        assert any(array.ctypes.data in span for span in spans)

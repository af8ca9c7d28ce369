import tracemalloc

import numpy as np
import pytest

from jagrank.models.catalogue import search as module
from jagrank.models.catalogue.search import search
from jagrank.models.catalogue.vocabulary import Vocabulary
from jagrank.models.strings import Strings

NAMES = {"a1": "Green tent", "a": "Große Straße", "TENT-9": "", "b": "Tent, green and ÉLÉGANT"}
CATALOGUE = Vocabulary.of(NAMES), Strings.of(NAMES.values()), np.array([3, 2, 0, 1], np.int32)


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("", ["b", "TENT-9", "a1", "a"]),
        ("tent", ["b", "TENT-9", "a1"]),
        (" GREEN  tent", ["b", "a1"]),
        ("élégant", ["b"]),
        ("strasse", ["a"]),
        ("a", ["a", "b", "a1"]),
        ("a1green", []),
        (".*", []),
    ],
)
def test_an_exact_id_comes_first_and_then_the_popular(text, ids):
    assert search(text, 10, *CATALOGUE) == ([(item, NAMES[item]) for item in ids], False)
    assert [item for item, _ in search(text, 2, *CATALOGUE).items] == ids[:2]


def test_a_large_catalogue_is_searched_in_part_and_in_little_memory(monkeypatch):
    monkeypatch.setattr(module, "MAX_SEARCHED", 50_000)
    catalogue = Vocabulary.of(f"sku-{row}." for row in range(60_000)), None, np.arange(60_000)
    assert search("-49999.", 1, *catalogue) == ([("sku-49999.", "")], False)
    assert search("sku-50000.", 5, *catalogue) == ([("sku-50000.", "")], True)
    tracemalloc.start()
    try:
        assert search("-50000.", 5, *catalogue) == ([], True)
        assert tracemalloc.get_traced_memory()[1] < 500_000
    finally:
        tracemalloc.stop()

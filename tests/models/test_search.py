import random

import numpy as np
import pytest

from jagrank.models import Ranker
from jagrank.models.catalogue import search as module
from jagrank.models.catalogue.listing import Listing
from jagrank.models.catalogue.search import Search
from jagrank.models.catalogue.vocabulary import Vocabulary
from jagrank.models.strings import Strings

NAMES = {"a1": "Green tent", "a": "Große Straße", "TENT-9": "", "b": "Tent, green and ÉLÉGANT"}


def searching(ids, names, order):
    listing = Listing.of(Vocabulary.of(ids), names and Strings.of(names), None)
    search = Search(listing, np.array(order, np.int32))
    return lambda text, limit: search(text, limit, listing, np.empty(0, np.int64))


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("", ["b", "TENT-9", "a1", "a"]),
        ("tent", ["b", "TENT-9", "a1"]),
        (" GREEN  tent", ["b", "a1"]),
        ("élégant", ["b"]),
        ("elegant", ["b"]),
        ("grèen", ["b", "a1"]),
        ("strasse", ["a"]),
        ("a", ["a", "b", "a1"]),
        ("a1green", []),
        (".*", []),
    ],
)
def test_an_exact_id_comes_first_and_then_the_popular(text, ids):
    search = searching(NAMES, NAMES.values(), [3, 2, 0, 1])
    assert search(text, 10) == ([(item, NAMES[item]) for item in ids], False)
    assert [item for item, _ in search(text, 2).items] == ids[:2]


def test_it_finds_what_a_plain_walk_would(monkeypatch):
    monkeypatch.setattr(module, "_CHUNK", 700)
    choose = random.Random(0)
    names = ["".join(choose.choices("abc ", k=choose.randrange(30))) for _ in range(2_000)]
    search = searching([f"#{row}" for row in range(2_000)], names, range(2_000))
    for _ in range(100):
        text = "".join(choose.choices("abc ", k=choose.randrange(1, 12)))
        expected = [name for name in names if all(word in name for word in text.split())]
        assert [name for _, name in search(text, 100).items] == expected[:100]


def test_a_large_catalogue_is_searched_in_part(monkeypatch):
    monkeypatch.setattr(module, "MAX_SEARCHED", 50_000)
    search = searching((f"sku-{row}." for row in range(60_000)), None, range(60_000))
    assert search("-49999.", 1) == ([("sku-49999.", "")], False)
    assert search("sku-50000.", 5) == ([("sku-50000.", "")], True)
    assert search("-50000.", 5) == ([], True)


def test_stored_names_replace_the_versions(shop):
    def found(text):
        return [item for item, _ in ranker.catalogue.search(text, 10).items]

    ranker = Ranker.load(shop / "model")
    assert found("pro tent, red") == ["pro-tent-red"]
    ranker.add_items([{"item": "pro-tent-red", "name": "Léon"}, {"item": "new", "name": "Leon II"}])
    assert (found("pro tent, red"), found("leon")) == ([], ["pro-tent-red", "new"])
    for item in "pro-tent-red", "new":
        ranker.forget_item(item)
    assert (found("pro tent, red"), found("leon"), found("new")) == (["pro-tent-red"], [], [])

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
        ("tent", ["b", "a1", "TENT-9"]),
        (" GREEN  tent", ["a1", "b"]),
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
    for _ in range(30):
        text = "".join(choose.choices("abc ", k=choose.randrange(1, 12)))
        expected = [name for name in names if all(word in name for word in text.split())]
        found = [name for _, name in search(text, 2_000).items]
        assert sorted(found) == sorted(expected)


FILMS = [
    "Godfather, The (1972)",
    "Her Alibi (1989)",
    "Her (2013)",
    "Spider-Man 2 (2004)",
    "Spider-Man (2002)",
]
FILMS += "WALL\N{MIDDLE DOT}E (2008)", "Schindler's List (1993)", "300 (2007)", "Quiz Show (1994)"


@pytest.mark.parametrize(
    ("text", "places"),
    [
        ("Her", [2, 1, 0]),
        ("the godfather", [0]),
        ("spiderman", [4, 3]),
        ("spider man", [4, 3]),
        ("wall-e", [5]),
        ("schindler\N{RIGHT SINGLE QUOTATION MARK}s", [6]),
        ("300", [7, 8]),
    ],
)
def test_an_exact_title_comes_first_and_then_whole_words(text, places):
    search = searching(map(str, range(292, 301)), FILMS, range(9))
    assert [name for _, name in search(text, 10).items] == [FILMS[place] for place in places]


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
    ranker.add_items([{"item": "pro-tent-red", "name": "Mathilda"}])
    assert found("mathilda") == ["pro-tent-red"]
    ranker.add_items([{"item": "pro-tent-red", "name": "Léon"}, {"item": "new", "name": "Leon II"}])
    assert (found("mathilda"), found("leon")) == ([], ["pro-tent-red", "new"])
    for item in "pro-tent-red", "new":
        ranker.forget_item(item)
    assert (found("pro tent, red"), found("leon"), found("new")) == (["pro-tent-red"], [], [])

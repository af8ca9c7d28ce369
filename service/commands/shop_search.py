"""A simulated shop's search: queries with typos and synonyms, an imperfect engine, tastes, and purchases."""

from collections import defaultdict
from collections.abc import Mapping
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .news import write_csv

# Each product's usual name, another word for it, and its usual price.
_KINDS = (
    ("tent", "shelter", 220), ("backpack", "rucksack", 90), ("jacket", "coat", 140), ("boots", "shoes", 120),
    ("stove", "cooker", 60), ("lantern", "lamp", 30), ("bottle", "flask", 20), ("mattress", "pad", 70),
    ("gloves", "mittens", 25), ("trousers", "pants", 65), ("compass", "navigator", 35),
    ("hammock", "sling", 55),
)  # fmt: skip
_BRANDS = "alpen", "borealis", "cairn", "dunlin", "esker", "fjell", "granite", "heron"
_COLOURS = "red", "blue", "green", "black", "orange", "grey"
_START, _DAY = 1_735_689_600, 86_400  # 2025-01-01
_PRODUCTS, _FOUND = 1_500, 16
COLUMNS = {
    "label": "clicked",
    "value": "revenue",
    "features": "engine_score,price,discount,in_stock,shipping",
    "search_col": "query",
    "slate_col": "search_id",
    "position_col": "position",
}


class Wish(NamedTuple):
    """What a shopper is looking for. A part that they do not care about is -1."""

    kind: int
    brand: int
    colour: int
    model: int


class SearchShop:
    def __init__(self, shoppers: int, seed: int = 0) -> None:
        self._random = random = np.random.default_rng(seed)
        self.kinds, self.brands, self.colours = (
            random.integers(len(choices), size=_PRODUCTS) for choices in (_KINDS, _BRANDS, _COLOURS)
        )
        self.models, self._quality = random.integers(100, 1_000, _PRODUCTS), random.normal(0, 0.5, _PRODUCTS)
        self._dearness = random.normal(0, 0.6, _PRODUCTS)
        self.prices = (np.array([price for *_, price in _KINDS])[self.kinds] * np.exp(self._dearness)).round(
            2
        )
        self._loyalties, self._thrift = (
            random.normal(0, 0.6, (shoppers, len(_BRANDS))),
            random.normal(0.5, 0.4, shoppers),
        )
        parts = zip(self.brands, self.colours, self.kinds, self.models, strict=True)
        self.titles = [f"{_BRANDS[b].title()} {_COLOURS[c]} {_KINDS[k][0]} {m}" for b, c, k, m in parts]
        self._with_word = defaultdict[str, list[int]](list)
        for product, title in enumerate(self.titles):
            for word in title.lower().split():
                self._with_word[word].append(product)

    def search(self) -> tuple[Wish, str, np.ndarray, dict[str, np.ndarray]]:
        """A wish, its query, what the engine finds in its order, and the request features of those."""
        random = self._random
        like, named = random.integers(_PRODUCTS), random.random(3) < (0.4, 0.5, 0.1)
        wish = Wish(
            self.kinds[like],
            *np.where(named, [x[like] for x in (self.brands, self.colours, self.models)], -1),
        )
        noun = _KINDS[wish.kind][int(random.random() < 0.2)]
        words = [
            *compress([_BRANDS[wish.brand], _COLOURS[wish.colour]], named),
            noun,
            *[str(wish.model)] * int(named[2]),
        ]
        words = [
            self._mistyped(word) if word.isalpha() and random.random() < 0.12 else word for word in words
        ]
        # The engine counts the words that match exactly, and has a rough idea of what is meant.
        scores = random.normal(0, 0.5, _PRODUCTS) + 0.8 * (self.kinds == wish.kind)
        for word in words:
            scores[self._with_word.get(word, [])] += 1
        found = np.argsort(-scores)[:_FOUND]
        discounts = random.choice([0, 0.1, 0.3], _FOUND, p=[0.7, 0.2, 0.1])
        features = {
            "engine_score": scores[found].round(3),
            "price": (self.prices[found] * (1 - discounts)).round(2),
            "discount": discounts,
            "in_stock": (random.random(_FOUND) < 0.9).astype(int),
            "shipping": random.choice(["free", "standard", "slow"], _FOUND),
        }
        return wish, " ".join(words), found, features

    def chances(
        self, shopper: int, wish: Wish, products: np.ndarray, features: Mapping[str, np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Of a click once a product is seen, and of a purchase once it is clicked."""
        parts = self.kinds, self.brands, self.colours, self.models
        misses = [(own >= 0) & (part[products] != own) for part, own in zip(parts, wish, strict=True)]
        appeal = (
            self._quality[products]
            + self._loyalties[shopper, self.brands[products]]
            - np.dot([3, 1.3, 1.3, 1.3], misses)
        )
        appeal += 2 * features["discount"] - self._thrift[shopper] * self._dearness[products]
        resolve = 0.5 * appeal - 0.5 + 0.5 * (features["shipping"] == "free")
        return 1 / (1 + np.exp(0.5 - appeal)), features["in_stock"] / (1 + np.exp(-resolve))

    def _mistyped(self, word: str) -> str:
        at = self._random.integers(1, len(word) - 1)
        return word[:at] + word[at + 1 :] if self._random.random() < 0.5 else word[:at] + word[at] + word[at:]


def chance_of_being_seen(count: int) -> np.ndarray:
    """The chance that a shopper looks at each place on the page."""
    return (1 + np.arange(count)) ** -0.6


def write_search_log(folder: Path, shop: SearchShop, shoppers: int, searches: int) -> tuple[Path, Path]:
    """Write the impression log and the products, and return their paths."""
    random, rows = np.random.default_rng(1), []
    for number, moment in enumerate(np.sort(_START + random.integers(14 * _DAY, size=searches)).tolist()):
        shopper, (wish, query, found, features) = random.integers(shoppers), shop.search()
        click, purchase = shop.chances(int(shopper), wish, found, features)
        clicked = random.random(len(found)) < click * chance_of_being_seen(len(found))
        revenue = clicked * (random.random(len(found)) < purchase) * features["price"]
        own = zip(found, *features.values(), clicked.astype(int), revenue, strict=True)
        rows += [
            (f"search-{number}", f"shopper-{shopper}", moment, query, place, f"product-{product}", *cells)
            for place, (product, *cells) in enumerate(own)
        ]
    header = f"search_id,user_id,timestamp,query,position,item_id,{COLUMNS['features']},clicked,revenue"
    products = (
        (f"product-{n}", title, _BRANDS[shop.brands[n]], _KINDS[shop.kinds[n]][0], shop.prices[n])
        for n, title in enumerate(shop.titles)
    )
    return (
        write_csv(folder / "searches.csv", header, rows),
        write_csv(folder / "products.csv", "item_id,title,brand,category,price", products),
    )

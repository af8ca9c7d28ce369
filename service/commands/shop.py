"""A simulated shop, for trying jagrank without data of one's own."""

import csv
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np

_DEPARTMENTS = {
    "camping": ("tent", "sleeping bag", "stove", "lantern", "backpack"),
    "coffee": ("grinder", "kettle", "espresso maker", "milk jug", "mug"),
    "cycling": ("bike", "helmet", "bike lock", "pump", "saddle bag"),
    "garden": ("spade", "planter", "watering can", "pruner", "hose"),
    "music": ("guitar", "amplifier", "cable", "pedal", "music stand"),
    "office": ("desk", "chair", "desk lamp", "monitor arm", "notebook"),
    "photo": ("camera", "lens", "tripod", "camera bag", "flash"),
    "running": ("running shoes", "socks", "shorts", "water belt", "head torch"),
}
_STYLES = ("Classic", "Compact", "Deluxe", "Everyday", "Pro")
_COLOURS = ("black", "blue", "green", "red")
_KINDS = 5
_START = 1_735_689_600  # 2025-01-01

ITEMS = [
    (f"{style}-{kind}-{colour}".lower().replace(" ", "-"), f"{style} {kind}, {colour}", department, style)
    for department, kinds in _DEPARTMENTS.items()
    for kind, style, colour in product(kinds, _STYLES, _COLOURS)
]


def shoppers(count: int, seed: int = 0) -> Iterator[list[tuple[str, str, int]]]:
    """Each shopper's (item, action, time) events. Each has a taste, and a tent leads to a sleeping bag."""
    random = np.random.default_rng(seed)
    appeal = np.random.default_rng(0).lognormal(size=(len(_DEPARTMENTS), _KINDS, len(_STYLES), len(_COLOURS)))
    for _ in range(count):
        length = min(2 + int(random.lognormal(2.3, 1.1)), 600)
        interests = random.dirichlet(np.full(len(_DEPARTMENTS), 0.2))
        taste = random.dirichlet(np.full(len(_STYLES), 0.3))[:, None] + 0.01
        now, events = _START + int(random.integers(180 * 86_400)), []
        while len(events) < length:
            department, kind = random.choice(len(_DEPARTMENTS), p=interests), random.integers(_KINDS)
            now += int(random.exponential(3 * 86_400))
            for _ in range(random.geometric(0.2)):
                odds = (appeal[department, kind] * taste).ravel()
                item = (department * _KINDS + kind) * odds.size + random.choice(
                    odds.size, p=odds / odds.sum()
                )
                funnel = ("view", "cart", "purchase")[: 1 + (random.random() < np.array([0.2, 0.1])).sum()]
                for action in funnel:
                    now += 5 + int(random.exponential(60))
                    events.append((ITEMS[item][0], action, now))
                kind = (kind + (len(funnel) > 1 or random.random() < 0.3)) % _KINDS
        yield events[:length]


def write_shop(folder: Path, users: int = 2_000, seed: int = 0) -> tuple[Path, Path]:
    """Write the log and the item file, and return their paths."""
    log, items = folder / "events.csv", folder / "items.csv"
    events = ((f"shopper-{user}", *event) for user, own in enumerate(shoppers(users, seed)) for event in own)
    for path, header, rows in (
        (log, ("user", "item", "action", "timestamp"), events),
        (items, ("item", "name", "department", "style"), ITEMS),
    ):
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([header, *rows])
    return log, items

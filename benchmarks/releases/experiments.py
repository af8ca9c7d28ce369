"""How often `experiment` finds a difference between two versions that are the same."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from jagrank.models.stores.pins import Pin
from jagrank.models.stores.store import Impression, Label
from jagrank.service.releases.experiment import summarise

from .. import Row

_PAGE = list("abcde")


def simulated(
    seed: int, users: int, lift: float = 1.0, share: float = 0.5
) -> Iterator[tuple[Impression, list[Label]]]:
    """Users differ widely in how often they come and click. Version 2 multiplies clicks by `lift`."""
    random, pin = np.random.default_rng(seed), Pin.splitting({1: 1 - share, 2: share}, None)
    for number in range(users):
        version, visits = pin.version_for(user := f"{seed}-{number}"), 1 + int(random.lognormal(0.3, 0.9))
        clicks = random.random((visits, len(_PAGE))) < random.beta(1, 6) * (lift if version == 2 else 1)
        for visit, row in enumerate(clicks.tolist()):
            labels = [Label(item, None) for item, click in zip(_PAGE, row, strict=True) if click]
            yield Impression(str(visit), user, _PAGE, {}, 0, version), labels


def equal_versions(_: Path, quick: bool) -> Iterator[Row]:
    tests, users = (5, 100) if quick else (200, 1_500)
    for share in 0.5, 0.1:
        found = [
            summarise(simulated(n, users, share=share), {1: 1 - share, 2: share}, "click")
            for n in range(tests)
        ]
        intervals = [one["differences"][0]["labels"]["click"]["interval"] for one in found]
        missed, warned = (
            sum(not low <= 0 <= high for low, high in intervals),
            sum(bool(x["warnings"]) for x in found),
        )
        yield {"share": share, "tests": tests, "missed_zero": missed / tests, "warned": warned}

"""The manual's example of a source, run as it stands."""

import re
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest

from benchmarks.datasets import log_of
from jagrank.models import InputError, Ranker
from jagrank.models.signals.sources import SOURCES
from jagrank.models.tasks.choosing import train
from jagrank.models.tasks.data import Data
from jagrank.models.training.options import TrainOptions

MANUAL = Path(__file__).parents[2] / "docs" / "architecture.md"
KINDS = {"soap": 2, "sofa": 3}


def test_a_new_source_is_fitted_kept_saved_and_served_and_older_versions_still_load(
    shop, tmp_path, monkeypatch
):
    (code,) = re.findall(r"```python\n(.*?)```", MANUAL.read_text(encoding="utf-8"), re.DOTALL)
    assert len(code.splitlines()) < 40
    monkeypatch.setitem(sys.modules, "comebacks", module := ModuleType("comebacks"))
    module.__package__ = "jagrank.models.signals.sources"
    exec(code, vars(module))
    monkeypatch.setitem(SOURCES, "comebacks", module.Comebacks)

    # Users buy two soaps and three sofas, and then the soaps again. So only repeats tell the two apart.
    random, users = np.random.default_rng(0), []
    for _ in range(1_000):
        soaps, sofas = (
            [f"{kind}-{n}" for n in random.integers(100, size=size)] for kind, size in KINDS.items()
        )
        users.append([(item, None, None) for item in (*random.permutation(soaps + sofas), *soaps)])
    options = TrainOptions(epochs=1, max_history=8, split="none")
    _, report = train(Data(log_of(users)), tmp_path, options)
    assert report["parts"]["comebacks"]["kept"]
    assert Ranker.load(tmp_path).rank(["soap-1", "sofa-2"], ["sofa-2", "soap-1"]).items[0].item == "soap-1"
    assert Ranker.load(shop / "model").rank(["pro-tent-red"]).items

    monkeypatch.delitem(SOURCES, "comebacks")
    with pytest.raises(InputError, match="the source 'comebacks', which this jagrank lacks"):
        Ranker.load(tmp_path, version=1)

"""The LightGBM peer's models and predictions, kept under build/ because tuning takes minutes."""

import hashlib
import json
from pathlib import Path

import lightgbm
import numpy as np

from . import boosted
from .features import Features, replay
from .measures import sigmoid
from .workloads import Workload

_SOURCES = ("boosted.py", "counters.py", "features.py", "measures.py", "workloads.py")


def models(work: Workload) -> dict[str, list[boosted.Model]]:
    if not (path := _place(work, ".json")).exists():
        saved = {peer: [model.saved() for model in own] for peer, own in boosted.fit(work).items()}
        path.write_text(json.dumps(saved))
    return {peer: list(map(boosted.Model.loaded, own)) for peer, own in json.loads(path.read_text()).items()}


def predictions(work: Workload) -> dict[str, np.ndarray]:
    """Each peer's probabilities [later rows, labels]."""
    if not (path := _place(work, ".npz")).exists():
        fitted, table = models(work), replay(work, Features.of(work))[work.cut :]
        logits = {peer: np.stack([model.logits(table) for model in own], 1) for peer, own in fitted.items()}
        np.savez(path, **logits)
    with np.load(path) as logits:
        return {peer: sigmoid(table) for peer, table in logits.items()}


def _place(work: Workload, suffix: str) -> Path:
    """Named by all that the result depends on. A quick run's goes with its workload."""
    data = (
        work.earlier,
        work.later,
        *(Path(work.keywords[x]) for x in ("items", "users") if x in work.keywords),
    )
    digest = hashlib.sha256(lightgbm.__version__.encode())
    for path in *data, *map(Path(__file__).with_name, _SOURCES):
        digest.update(path.read_bytes())
    folder = work.earlier.parent if work.quick else Path(__file__).parents[2] / "build" / "impressions"
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f"{work.name}-{digest.hexdigest()[:16]}{suffix}"

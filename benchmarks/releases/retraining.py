"""`retrain` beside `train` on the same log; `evaluate`; and the gate, given damaged data."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from jagrank.models import Ranker

from .. import Row
from .commands import jagrank
from .logs import Logs


def race(load: Callable[[Path, bool], Logs | None], folder: Path, quick: bool) -> Iterator[Row]:
    if not (logs := load(folder, quick)):
        return
    model, further, flags = folder / "model", folder / "further.csv", logs.flags | {"device": "cpu"}
    full = flags | ({"epochs": 3} if quick else {})

    def lead(version: int, against: int) -> Row:
        asked = f"--version={against}", f"--version={version}"
        found = jagrank("evaluate", model, folder / "whole.csv", *asked, "--json", device="cpu").json
        name = "ndcg@10" if "ndcg@10" in found["differences"][0] else "auc"
        ours, theirs = (found["versions"][str(number)][name] for number in (version, against))
        interval = np.round(found["differences"][0][name]["interval"], 4).tolist()
        return {"metric": name, "ours": ours, "theirs": theirs, "ratio": ours / theirs, "interval": interval}

    jagrank("train", folder / "first.csv", out=model, **flags, epochs=1)
    jagrank("train", folder / "first.csv", out=model, **full)
    yield {"check": "against itself"} | lead(2, 2)
    yield {"check": "against one epoch"} | lead(2, 1)
    yield from _damaged(logs, model)
    ours = jagrank("retrain", model, further, "--json", device="cpu")
    afresh = jagrank("train", further, out=model, **full)
    times = {
        "seconds": ours.seconds,
        "peer_seconds": afresh.seconds,
        "speedup": afresh.seconds / ours.seconds,
    }
    version = ours.json["version"]
    yield {"peer": "train", "promoted": ours.json["promoted"]} | times | lead(version, version + 1)


def _damaged(logs: Logs, model: Path) -> Iterator[Row]:
    new, file = logs.further[logs.new], logs.folder / "damaged.csv"
    damages = {"shuffled items": {logs.item: np.random.default_rng(0).permutation(new[logs.item])}}
    if label := logs.flags.get("label"):
        damages["flipped labels"] = {label: 1 - new[label]}
    for name, damage in damages.items():
        rows = logs.further.copy()
        rows.loc[logs.new] = new.assign(**damage)
        rows.to_csv(file, index=False)
        done = jagrank("retrain", model, file, "--json", device="cpu")
        with Ranker.load(model) as default:
            unchanged = default.version == 2
        yield {
            "check": name,
            "status": done.status,
            "old_one_serves": unchanged,
            "reason": done.json["reason"],
        }

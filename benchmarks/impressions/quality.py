"""Each contender learns from the earlier part, and is judged on a replay of the later one."""

from collections.abc import Iterator

import numpy as np

from .. import Row
from . import counting, ours, tuned
from .measures import auc, log_loss, ndcg
from .workloads import Workload


def compare(case: str, work: Workload) -> Iterator[Row]:
    # Probabilities [later rows, labels], in the later file's order.
    chances = {"item-rate": counting.item_rate(work), "recent-clicks": counting.recent_clicks(work)}
    chances |= tuned.predictions(work) | {"jagrank": ours.predictions(work)}
    for column, label in enumerate(work.labels):
        own = f"{case}/{label}" if len(work.labels) > 1 else case
        for name, table in chances.items():
            yield {"case": own, "peer": name} | _figures(work, label, table[:, column])


def _figures(work: Workload, label: str, chances: np.ndarray) -> Row:
    later = work.rows[work.cut :]
    truth, slates = later[label].to_numpy(), later.slate.factorize()[0]
    row = {
        "auc": auc(chances, truth),
        "log_loss": log_loss(chances, truth),
        "calibration": float(chances.mean() / truth.mean()),
    }
    if not work.slated:
        return row
    new = ~later["item"].isin(work.rows["item"][: work.cut]).to_numpy()
    unseen = np.isin(slates, slates[new & (truth == 1)])
    row |= {"slate_auc": auc(chances, truth, slates), "ndcg@10": ndcg(chances, truth, slates)}
    if unseen.any():
        row["unseen_slate_auc"] = auc(chances[unseen], truth[unseen], slates[unseen])
    return row

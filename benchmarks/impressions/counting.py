"""The peers that only count. Each gives probabilities [later rows, labels], from strictly earlier moments."""

import numpy as np
import pandas as pd

from .measures import platt, sigmoid
from .workloads import Workload

_PRIOR_SHOWS = 10


def item_rate(work: Workload) -> np.ndarray:
    truth = work.rows[work.labels].to_numpy()
    shows, hits = _sums(work, np.ones((len(truth), 1)), np.inf), _sums(work, truth, np.inf)
    return ((hits + _PRIOR_SHOWS * truth[: work.cut].mean(0)) / (shows + _PRIOR_SHOWS))[work.cut :]


def recent_clicks(work: Workload) -> np.ndarray:
    """The item's clicks in the last hour, through a curve fitted on the earlier part."""
    truth = work.rows[work.labels].to_numpy()
    scores = np.log1p(_sums(work, truth, 3_600))
    slopes, offsets = np.transpose(list(map(platt, scores[: work.cut].T, truth[: work.cut].T)))
    return sigmoid(slopes * scores[work.cut :] + offsets)


def _sums(work: Workload, amounts: np.ndarray, window: float) -> np.ndarray:
    """For each row, the sum of `amounts` over its item's rows in the `window` seconds before it."""
    times, items = work.rows.time.to_numpy(), pd.factorize(work.rows["item"])[0]
    order, base = np.argsort(items, kind="stable"), items * len(times)
    keys = (base + np.arange(len(times)))[order]
    totals = np.pad(amounts[order].cumsum(0), ((1, 0), (0, 0)))
    start, stop = (keys.searchsorted(base + times.searchsorted(edge)) for edge in (times - window, times))
    return totals[stop] - totals[start]

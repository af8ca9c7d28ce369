"""Fitting the head's boosted trees with LightGBM, and turning them into arrays."""

import logging
import sys
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
import torch

from ...scoring.head import LEAF, Trees
from .objective import POINTWISE, Rows, derivatives

_SETTINGS = {
    "learning_rate": 0.1,
    "num_leaves": 16,
    "max_bin": 63,
    "feature_fraction": 0.3,
    "extra_trees": True,
    "min_data_in_leaf": 100,
    "lambda_l2": 50 * POINTWISE,
    "use_missing": False,
    "deterministic": True,
    "force_col_wise": True,
    "metric": "none",
    "verbosity": -1,
}
_MOST_ROUNDS, _PATIENCE = 400, 25
_LARGEST_STEP = 2.0
_log = logging.getLogger(__name__)

Node = dict[str, Any]  # as LightGBM describes one


def fit_trees(
    rows: Rows,
    until: Rows | Sequence[int],
    start: Callable[[Rows], torch.Tensor],
    first_signal: int,
    seed: int,
    advance: Callable[[float], None],
) -> list[list[Node]]:
    """Each label's trees, which add to the logits [R, labels] that `start` gives.

    `until` is how many each gets, or the rows on which to stop early.
    They read the signals from `first_signal` on, which leaves out the network's. The kernels round those
    differently from batch to batch, and at a tree's threshold that would move a score.
    """
    if not (lightgbm := _lightgbm()):
        return [[] for _ in range(rows.outcomes.shape[1])]
    # On macOS, torch and LightGBM each bring an OpenMP, and a second one crashes once it starts threads.
    threads = 1 if sys.platform == "darwin" else torch.get_num_threads()
    settings = _SETTINGS | {"seed": seed % 2**31, "num_threads": threads}
    settings["min_data_in_leaf"] = min(settings["min_data_in_leaf"], len(rows.signals) // 50 + 1)
    data = lightgbm.Dataset(rows.signals[:, first_signal:], params=settings).construct()
    starts, forests = start(rows).numpy(), []
    for label in range(labels := starts.shape[1]):

        def objective(found: np.ndarray, _: object, label: int = label) -> tuple[np.ndarray, np.ndarray]:
            return derivatives(
                found + starts[:, label], rows.outcomes[:, label].copy(), rows.offsets, rows.is_value[label]
            )

        checks: dict[str, Any] = {"callbacks": [lambda _, done=label / labels: advance(done)]}
        if isinstance(until, Rows):
            checks["valid_sets"] = [lightgbm.Dataset(until.signals[:, first_signal:], reference=data)]
            checks["feval"] = _validation(until, start(until), label)
            checks["callbacks"].append(lightgbm.early_stopping(_PATIENCE, verbose=False))
        rounds, forest = _MOST_ROUNDS if isinstance(until, Rows) else until[label], []
        if rounds and any(map(data.feature_num_bin, range(data.num_feature()))):
            # One large amount would otherwise make its leaf leap.
            own = {"objective": objective, "max_delta_step": _LARGEST_STEP * rows.is_value[label]}
            described = lightgbm.train(settings | own, data, rounds, **checks).dump_model()
            forest = [tree["tree_structure"] for tree in described["tree_info"] if tree["num_leaves"] > 1]
        forests.append(forest)
    return forests


@cache
def _lightgbm() -> Any:
    """The LightGBM module. None, after one warning, if its library will not load."""
    try:
        return import_module("lightgbm")
    except (ImportError, OSError) as error:
        remedy = "`brew install libomp`" if sys.platform == "darwin" else "installing lightgbm and libgomp"
        _log.warning(
            "The head gets no trees, as LightGBM will not load (%s); %s mends that",
            str(error).splitlines()[0],
            remedy,
        )
        return None


def _validation(rows: Rows, starts: torch.Tensor, label: int) -> Callable[..., tuple[str, float, bool]]:
    rows = rows.of_label(label)

    def measure(found: np.ndarray, _: object) -> tuple[str, float, bool]:
        return (
            "loss",
            rows.loss(torch.from_numpy(found).float()[:, None] + starts[:, [label]]).item(),
            False,
        )

    return measure


def as_arrays(forests: Sequence[Sequence[Node]], factors: Sequence[float], first_signal: int = 0) -> Trees:
    """Each label's leaves are scaled by its factor, and a factor of zero leaves its trees out.

    The trees were fitted on the signals from `first_signal` on.
    """
    offsets, labels, links, values = [0], [], [], []

    def add(node: Node, factor: float) -> tuple[int, float]:
        """The node's number within its tree, and its value if it is a leaf."""
        if "leaf_value" in node:
            return LEAF, factor * node["leaf_value"]
        (low, if_low), (high, if_high) = add(node["left_child"], factor), add(node["right_child"], factor)
        threshold = np.float32(node["threshold"])
        if float(threshold) > node["threshold"]:
            threshold = np.nextafter(threshold, np.float32(-np.inf))
        links.append((first_signal + node["split_feature"], low, high))
        values.append((threshold, if_low, if_high))
        return len(links) - offsets[-1], 0.0

    for label, (forest, factor) in enumerate(zip(forests, factors, strict=True)):
        for root in forest if factor else ():
            add(root, factor)
            offsets.append(len(links))
            labels.append(label)
    integers = (
        np.array(offsets, np.int32),
        np.array(labels, np.int32),
        np.array(links, np.int32).reshape(-1, 3),
    )
    return Trees(*integers, np.array(values, np.float32).reshape(-1, 3))

"""How good some probabilities are. Written apart from the product's report, so that each checks the other."""

import numpy as np
import pandas as pd


def auc(scores: np.ndarray, truth: np.ndarray, slates: np.ndarray | None = None) -> float:
    """The mean over the slates that have both outcomes, or pooled with no slates. A tie counts half."""
    rows = pd.DataFrame({"score": scores, "hits": truth, "slate": 0 if slates is None else slates})
    rows = rows.assign(ranks=rows.groupby("slate").score.rank() * rows.hits, misses=1 - rows.hits)
    sums = rows.groupby("slate").sum().query("hits > 0 and misses > 0")
    return float(((sums.ranks - sums.hits * (sums.hits + 1) / 2) / (sums.hits * sums.misses)).mean())


def ndcg(scores: np.ndarray, truth: np.ndarray, slates: np.ndarray, depth: int = 10) -> float:
    """Ties are broken at random, since row order is page order and would give the position away."""
    rows = pd.DataFrame({"score": scores, "hits": truth, "slate": slates}).sample(frac=1, random_state=0)

    def gain(by: str) -> pd.Series:
        place = rows.groupby("slate")[by].rank(method="first", ascending=False)
        return (rows.hits * (place <= depth) / np.log2(1 + place)).groupby(rows.slate).sum()

    return float((gain("score") / gain("hits")).mean())


def log_loss(chances: np.ndarray, truth: np.ndarray) -> float:
    return float(-np.log(np.where(truth, chances, 1 - chances).clip(1e-7)).mean())


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(logits / 2)


def platt(scores: np.ndarray, truth: np.ndarray) -> tuple[float, float]:
    """The slope and the offset that make logits of scores, by Newton's method."""
    inputs, line = np.stack([scores, np.ones(len(scores))], 1), np.zeros(2)
    for _ in range(25):
        chances = sigmoid(inputs @ line)
        curvature = inputs.T * (chances * (1 - chances)) @ inputs + 1e-3 * np.eye(2)
        line += np.linalg.solve(curvature, inputs.T @ (truth - chances))
    return float(line[0]), float(line[1])

"""Measures of how well scores tell what happened."""

import numpy as np


def auc(scores: np.ndarray, happened: np.ndarray) -> float | None:
    """The chance that a case where it happened outscores one where it did not; a tie counts half."""
    if happened.all() or not happened.any():
        return None
    others = np.sort(scores[~happened])
    beaten = sum(np.searchsorted(others, scores[happened], side).mean() for side in ("left", "right"))
    return float(beaten / 2 / len(others))


def log_loss(logits: np.ndarray, happened: np.ndarray) -> float:
    return float(np.logaddexp(0, np.where(happened, -logits, logits)).mean())


def within_slates(scores: np.ndarray, happened: np.ndarray, slates: np.ndarray) -> dict[str, float | None]:
    """The mean AUC and NDCG@10 of the slates that have rows of both kinds. Ties share their ranks."""
    order = np.lexsort([-scores, slates])
    scores, happened, slates = (
        scores[order],
        happened[order],
        np.unique(slates[order], return_inverse=True)[1],
    )
    sizes, hits = np.bincount(slates), np.bincount(slates, happened).astype(np.int64)
    if not (mixed := (hits > 0) & (hits < sizes)).any():
        return {"slate_auc": None, "ndcg@10": None}
    ranks = np.arange(len(scores)) - (sizes.cumsum() - sizes)[slates]
    ties = np.cumsum((ranks == 0) | (scores != np.roll(scores, 1))) - 1

    def summed_over_hits(values: np.ndarray) -> np.ndarray:
        return np.bincount(slates, happened * (np.bincount(ties, values) / np.bincount(ties))[ties])[mixed]

    gains, sizes, hits = 1 / np.log2(2 + np.arange(10)), sizes[mixed], hits[mixed]
    beaten = summed_over_hits(ranks) - hits * (hits - 1) / 2
    ndcg = summed_over_hits(np.append(gains, 0)[ranks.clip(max=10)]) / gains.cumsum()[hits.clip(max=10) - 1]
    return {"slate_auc": float(1 - (beaten / hits / (sizes - hits)).mean()), "ndcg@10": float(ndcg.mean())}


def ndcg_by_amount(scores: np.ndarray, amounts: np.ndarray, slates: np.ndarray) -> float | None:
    """The mean NDCG@10, with the amount as the gain, of the slates that have one. Ties share their ranks."""
    slates = np.unique(slates, return_inverse=True)[1]
    sizes = np.bincount(slates)

    def discounted(by: np.ndarray) -> np.ndarray:
        order = np.lexsort([-by, slates])
        ranks = np.arange(len(order)) - (sizes.cumsum() - sizes)[slates[order]]
        ties = np.cumsum((ranks == 0) | (by[order] != np.roll(by[order], 1))) - 1
        discounts = (np.bincount(ties, (ranks < 10) / np.log2(2 + ranks)) / np.bincount(ties))[ties]
        return np.bincount(slates[order], amounts[order] * discounts)

    found, best = discounted(scores), discounted(amounts)
    return float((found[best > 0] / best[best > 0]).mean()) if best.any() else None


def figures_of_value(
    scores: np.ndarray, amounts: np.ndarray, happened: np.ndarray, slates: np.ndarray, users: np.ndarray
) -> dict[str, float | None]:
    """As `figures_of`, from the logs of the expected amounts. Only the AUCs are of `happened`."""
    figures, expected = figures_of(scores, happened, slates, users), np.exp(scores)
    del figures["log_loss"]
    figures["calibration"] = float(expected.mean() / amounts.mean()) if amounts.any() else None
    figures["rmse"] = float(np.sqrt(np.square(expected - amounts).mean()))
    return figures | ({"ndcg@10": ndcg_by_amount(scores, amounts, slates)} if "ndcg@10" in figures else {})


def chances_of(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits))


def figures_of(
    logits: np.ndarray, happened: np.ndarray, slates: np.ndarray, users: np.ndarray | None = None
) -> dict[str, float | None]:
    """What a report says of one label. slates, users: [rows], each one's."""
    figures = {
        "auc": auc(logits, happened),
        "log_loss": log_loss(logits, happened),
        "calibration": float(chances_of(logits).mean() / happened.mean()) if happened.any() else None,
    }
    if (np.diff(slates) == 0).any():
        return figures | within_slates(logits, happened, slates)
    return (
        figures
        if users is None
        else figures | {"user_auc": within_slates(logits, happened, users)["slate_auc"]}
    )

"""The LightGBM peer: a model for each label, tuned on the earlier part's last fifth, then fitted on all."""

from typing import Any, NamedTuple

import lightgbm
import numpy as np

from .features import Features, exposure, replay
from .measures import auc, log_loss, platt, sigmoid
from .workloads import Workload


class Setting(NamedTuple):
    loss: str = "binary"  # or the listwise "softmax" or "lambdarank"
    discount: str | None = None  # "position" or "size": a training row's head start, which serving is without
    leaves: int = 15
    min_rows: int = 100
    feature_share: float = 0.3


_SLATE_LOSSES = (("binary", "size"), ("softmax", None), ("softmax", "position"), ("lambdarank", None))
_SHAPES = ((7, 50, 0.5), (31, 200, 0.15), (63, 400, 0.3))
_FIXED = {"lambda_l2": 10, "max_bin": 63, "deterministic": True, "force_col_wise": True, "verbose": -1}


class Model(NamedTuple):
    booster: lightgbm.Booster
    line: tuple[float, float]  # the slope and the offset that make logits of its scores
    setting: Setting

    def logits(self, table: np.ndarray, threads: int = 0) -> np.ndarray:
        return self.line[0] * self.booster.predict(table, raw_score=True, num_threads=threads) + self.line[1]

    def saved(self) -> list[Any]:
        return [self.booster.model_to_string(), self.line, self.setting]

    @classmethod
    def loaded(cls, saved: list[Any]) -> "Model":
        return cls(lightgbm.Booster(model_str=saved[0]), saved[1], Setting(*saved[2]))


def fit(work: Workload) -> dict[str, list[Model]]:
    """Each peer's models. The best at ordering a slate may not have the best log loss, so both are kept."""
    features = Features.of(work)
    table = replay(work, features)[: work.cut]
    tuners = [_Tuner(work, table, features.categorical, label) for label in work.labels]
    pointwise = [tuner.refit(tuner.best_shape(Setting(), by_order=False)) for tuner in tuners]
    if not work.slated:
        return {"lightgbm": pointwise}
    best = [tuner.refit(tuner.best_shape(tuner.best_loss(), by_order=True)) for tuner in tuners]
    return {"lightgbm": best, "lightgbm-pointwise": pointwise}


class _Trial(NamedTuple):
    rounds: int
    line: tuple[float, float]
    log_loss: float
    slate_auc: float | None


class _Tuner:
    def __init__(self, work: Workload, table: np.ndarray, categorical: list[int], label: str) -> None:
        rows = work.rows[: work.cut]
        self._work, self._table, self._categorical = work, table, categorical
        self._truth, self._slates = rows[label].to_numpy(np.float32), rows.slate.factorize()[0]
        starts = np.log(exposure(rows.position.to_numpy(), np.bincount(self._slates)[self._slates]))
        self._starts = dict(zip(("position", "size"), starts.T.copy(), strict=True))
        self._split = int(self._slates.searchsorted(self._slates[work.cut * 4 // 5]))
        self._trials: dict[Setting, _Trial] = {}

    def best_loss(self) -> Setting:
        settings = [Setting(), *(Setting(*loss) for loss in _SLATE_LOSSES)]
        return max(settings, key=lambda setting: self._try(setting).slate_auc)

    def best_shape(self, start: Setting, by_order: bool) -> Setting:
        settings = [start, *(Setting(*start[:2], *shape) for shape in _SHAPES if not self._work.quick)]
        return max(settings, key=lambda x: self._try(x).slate_auc if by_order else -self._try(x).log_loss)

    def refit(self, setting: Setting) -> Model:
        """A tenth more rounds, for a quarter more rows."""
        trial, rows = self._try(setting), self._dataset(setting, slice(None))
        return Model(
            lightgbm.train(self._parameters(setting), rows, trial.rounds * 11 // 10), trial.line, setting
        )

    def _try(self, setting: Setting) -> _Trial:
        if setting not in self._trials:
            rows, held = self._dataset(setting, slice(self._split)), slice(self._split, None)
            booster = lightgbm.train(
                self._parameters(setting),
                rows,
                20 if self._work.quick else 3_000,
                [self._dataset(setting, held).set_reference(rows)],
                feval=_softmax_loss if setting.loss == "softmax" else None,
                callbacks=[lightgbm.early_stopping(50, verbose=False)],
            )
            scores, truth = booster.predict(self._table[held], raw_score=True), self._truth[held]
            line = (1.0, 0.0) if setting[:2] == ("binary", None) else platt(scores, truth)
            loss = log_loss(sigmoid(line[0] * scores + line[1]), truth)
            order = auc(scores, truth, self._slates[held]) if self._work.slated else None
            self._trials[setting] = _Trial(booster.best_iteration, line, loss, order)
        return self._trials[setting]

    def _dataset(self, setting: Setting, rows: slice) -> lightgbm.Dataset:
        return lightgbm.Dataset(
            self._table[rows],
            self._truth[rows],
            group=None if setting.loss == "binary" else np.unique(self._slates[rows], return_counts=True)[1],
            init_score=self._starts[setting.discount][rows] if setting.discount else None,
            categorical_feature=self._categorical,
        )

    def _parameters(self, setting: Setting) -> dict[str, Any]:
        return _FIXED | {
            "objective": _softmax_gradient if setting.loss == "softmax" else setting.loss,
            "metric": {"binary": "binary_logloss", "softmax": "None", "lambdarank": "ndcg"}[setting.loss],
            "eval_at": [30],
            "learning_rate": 0.05 if self._work.slated else 0.025,
            "num_leaves": setting.leaves,
            "min_data_in_leaf": setting.min_rows,
            "feature_fraction": setting.feature_share,
        }


def _softmax(scores: np.ndarray, rows: lightgbm.Dataset) -> np.ndarray:
    """Each row's share of its slate's one click."""
    sizes, odds = rows.get_group(), np.exp(scores)
    return odds / np.repeat(np.add.reduceat(odds, sizes.cumsum() - sizes), sizes)


def _softmax_gradient(scores: np.ndarray, rows: lightgbm.Dataset) -> tuple[np.ndarray, np.ndarray]:
    shares = _softmax(scores, rows)
    return shares - rows.get_label(), shares * (1 - shares)


def _softmax_loss(scores: np.ndarray, rows: lightgbm.Dataset) -> tuple[str, float, bool]:
    return "softmax", -np.log(_softmax(scores, rows)[rows.get_label() > 0]).mean(), False

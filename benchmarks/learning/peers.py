"""RecTools' models, in its own environment. It reads histories as JSON, and prints a row for each model.

Settings and the number of epochs are chosen on each user's last event. The best are then trained again on
every event. A row's `seconds` are of that last training alone, and `tuning_seconds` of all the trials.
"""

import json
import logging
import math
import sys
import time
import warnings
from collections.abc import Iterator
from typing import Any

import pandas as pd
from pytorch_lightning import Trainer, seed_everything
from rectools import Columns
from rectools.dataset import Dataset
from rectools.models import EASEModel, SASRecModel
from rectools.models.nn.transformers.lightning import TransformerLightningModule
from torch import Tensor
from torch.nn.functional import cross_entropy

Histories = list[list[str]]
Row = dict[str, Any]

_REGULARISATIONS = 10, 50, 250, 1_000
_SHARED = {"loss": "softmax", "n_heads": 2, "batch_size": 16}
_SETTINGS = [
    {"n_factors": 64, "n_blocks": 1, "dropout_rate": 0.5, "lr": 0.005, "session_max_len": 50},
    {"n_factors": 64, "n_blocks": 2, "dropout_rate": 0.2, "lr": 0.002, "session_max_len": 50},
    {"n_factors": 64, "n_blocks": 1, "dropout_rate": 0.3, "lr": 0.005, "session_max_len": 150},
]
_EPOCHS_A_CHECK, _MOST_CHECKS, _PATIENCE = 4, 25, 3


class WithoutPadding(TransformerLightningModule):
    """The same softmax loss, several times as fast on a CPU: it skips the padding, and transposes nothing."""

    def training_step(self, batch: dict[str, Tensor], batch_idx: int) -> Tensor:
        items, present = self.torch_model.item_model.get_all_embeddings(), batch["y"] != 0
        users = self.torch_model.encode_sessions(batch, items)[present]
        return cross_entropy(users @ items.T, batch["y"][present])


def dataset_of(histories: Histories) -> Dataset:
    rows = [(user, item, 1.0, at) for user, own in enumerate(histories) for at, item in enumerate(own)]
    table = pd.DataFrame(rows, columns=Columns.Interactions)
    return Dataset.construct(table.assign(datetime=pd.to_datetime(table.datetime, unit="s")))


def top_tens(model: Any, data: Dataset, users: int) -> Histories:
    found = model.recommend(range(users), data, 10, filter_viewed=True, on_unsupported_targets="ignore")
    by_user = found.groupby(Columns.User)[Columns.Item].agg(list)
    return [by_user.get(user, []) for user in range(users)]


def validation_ndcg(model: Any, data: Dataset, histories: Histories) -> float:
    pairs = zip(top_tens(model, data, len(histories)), (own[-1] for own in histories), strict=True)
    return sum(1 / math.log2(2 + top.index(last)) for top, last in pairs if last in top) / len(histories)


def ease(histories: Histories) -> Iterator[Row]:
    earlier, whole = dataset_of([own[:-1] for own in histories]), dataset_of(histories)
    began = time.process_time()
    best = max(_REGULARISATIONS, key=lambda x: validation_ndcg(EASEModel(x).fit(earlier), earlier, histories))
    tuned = time.process_time()
    model = EASEModel(best).fit(whole)
    figures = {"seconds": time.process_time() - tuned, "tuning_seconds": tuned - began}
    yield {"model": "EASE", "settings": best, "top_tens": top_tens(model, whole, len(histories))} | figures


def quiet_trainer() -> Trainer:
    return Trainer(
        accelerator="cpu",
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )


def sasrec_as_it_learns(settings: Row, data: Dataset, checks: int) -> Iterator[tuple[Any, float]]:
    """The model after every few epochs, and the processor time of its training so far."""
    seed_everything(0, verbose=False)
    seconds = 0.0
    model = SASRecModel(
        **_SHARED, **settings, get_trainer_func=quiet_trainer, lightning_module_type=WithoutPadding
    )
    for _ in range(checks):
        began = time.process_time()
        model.fit_partial(data, _EPOCHS_A_CHECK, _EPOCHS_A_CHECK)
        seconds += time.process_time() - began
        yield model, seconds


def sasrec(histories: Histories, quick: bool) -> Iterator[Row]:
    earlier, whole = dataset_of([own[:-1] for own in histories]), dataset_of(histories)
    began, trials, longest = time.process_time(), [], max(map(len, histories))
    for settings in _SETTINGS[: 1 if quick else None]:
        # A longer window would only hold padding.
        settings, curve = settings | {"session_max_len": min(settings["session_max_len"], longest)}, []
        for model, _ in sasrec_as_it_learns(settings, earlier, 1 if quick else _MOST_CHECKS):
            curve.append(validation_ndcg(model, earlier, histories))
            if len(curve) - curve.index(max(curve)) > _PATIENCE:
                break
        trials.append((max(curve), 1 + curve.index(max(curve)), settings))
        print(f"SASRec: {trials[-1]}", file=sys.stderr)
    _, checks, settings = max(trials, key=lambda trial: trial[0])
    facts = {"model": "SASRec", "settings": settings, "tuning_seconds": time.process_time() - began}
    for model, seconds in sasrec_as_it_learns(settings, whole, checks):
        yield facts | {"seconds": seconds, "top_tens": top_tens(model, whole, len(histories))}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.INFO)
    task = json.load(sys.stdin)
    for row in *ease(task["histories"]), *sasrec(**task):
        print(json.dumps(row))

"""Scoring in bulk, by the server's own path."""

from collections.abc import Iterator
from itertools import islice, tee
from typing import NamedTuple

import numpy as np

from ...models.catalogue.vocabulary import texts_at
from ...models.embeddings.table import CHUNK_ROWS
from ...models.logs.event_log import EventLog
from ...models.networks.history import positions_in
from ...models.ranker import Ranker
from ...models.requests.rank import Request
from ...models.scoring.choice import choose, ids_at
from ...models.scoring.resolve import Job
from ...models.scoring.scorer import Scores
from ...models.storage.model import Model
from ...models.tasks.data import Log
from ...models.training.histories import Histories
from ...models.training.progress import Progress
from ..engine.lineup import Lineup
from .tables import Chunk

_ASKED_AT_ONCE = 2_000  # in a split


class Asked(NamedTuple):
    ranker: Ranker
    job: Job


def scored(lineup: Lineup, asked: Iterator[Asked]) -> Iterator[Scores]:
    """Each request's scores, in the order asked."""
    if len(lineup.members) == 1:
        yield from lineup.main.ranker.scorer.score_all(one.job.query for one in asked)
    while some := list(islice(asked, _ASKED_AT_ONCE)):
        found = {
            ranker: iter([*ranker.scorer.score_all(one.job.query for one in some if one.ranker is ranker)])
            for ranker in {one.ranker for one in some}
        }
        yield from (next(found[one.ranker]) for one in some)


def recommendations(lineup: Lineup, log: Log, top_k: int, progress: Progress) -> Iterator[Chunk]:
    """An event log gives each user's history. For an impression log, that is as a server would have it."""
    histories = Histories(log) if isinstance(log, EventLog) else None

    def ask(at: int, user: str) -> Asked:
        served = lineup.member(user)
        request = Request(user=user or None, top_k=top_k)
        if not histories:
            return Asked(served.ranker, served.resolve(request))
        stored = histories.between(*log.offsets[at : at + 2].tolist())
        return Asked(served.ranker, served.ranker.resolve(request, stored))

    asked, ahead = tee(map(ask, range(len(log.user_ids)), log.user_ids))
    answers, step = zip(log.user_ids, asked, scored(lineup, ahead), strict=True), CHUNK_ROWS // top_k + 1
    for start in range(0, len(log.user_ids), step):
        users, items, scores = [], [], []
        for user, (ranker, job), found in islice(answers, step):
            final, best, *_ = choose(job, found, ranker.model.stages.outputs)
            scores.append(final[best])
            items += ids_at(job, found, best)
            users += [user] * len(best)
            progress("Recommending", (start + len(scores)) / len(log.user_ids))
        ranks = 1 + positions_in(np.array(list(map(len, scores))))
        yield {
            "user_id": users,
            "rank": ranks.astype(np.int32),
            "item_id": items,
            "score": np.concatenate(scores),
        }


def item_vectors(model: Model, progress: Progress) -> Iterator[Chunk]:
    for start in range(0, size := len(model.vocabulary), CHUNK_ROWS):
        rows = np.arange(start, min(start + CHUNK_ROWS, size))
        progress("Writing vectors", start / size)
        yield {"item_id": texts_at(model.vocabulary.ids, rows), "vector": model.vectors.numpy()[rows]}

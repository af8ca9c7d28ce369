"""The compiled request reader and reply writer beside the fastest JSON libraries, from bytes to bytes."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import repeat, tee
from typing import Any

import msgspec
import numpy as np
import pydantic_core
import torch

from jagrank.models import Ranker
from jagrank.models.requests.history import History
from jagrank.models.requests.rank import RANK, Request
from jagrank.models.scoring.choice import best_first
from jagrank.models.scoring.resolve import Job
from jagrank.models.scoring.scorer import Scores
from jagrank.models.strings import Strings
from jagrank.service.wire.bodies import read_request

from .. import Row
from ..timing import measure
from .peers import require_same_replies
from .workloads import Workload

Reader, Writer = Callable[[bytes], Request], Callable[[Job, Scores], bytes]


class _Event(msgspec.Struct, gc=False):
    item: str
    action: str | float = ""
    timestamp: float = np.nan


class _Body(msgspec.Struct, gc=False):
    history: list[_Event | str]
    candidates: list[str]


class _Item(msgspec.Struct, gc=False, omit_defaults=True):
    item: str
    score: float
    name: str
    actions: Any = None


_decode = msgspec.json.Decoder(_Body).decode


def _read_with_msgspec(body: bytes) -> Request:
    """It checks types only, and trusts that a history is all ids or all events."""
    events, candidates = msgspec.structs.astuple(_decode(body))
    if isinstance(events[0], str):
        items, actions, times = events, [""] * len(events), np.full(len(events), np.nan)
    else:
        items, actions = [event.item for event in events], [str(event.action) for event in events]
        times = np.array([event.timestamp for event in events])
    return Request(History(Strings.of(items), Strings.of(actions), times), Strings.of(candidates))


def _writers(ranker: Ranker) -> dict[str, Writer]:
    """They get every id and name as a ready Python string, which a large catalogue could not afford."""
    ids, names = (np.array(x.tolist(), object) for x in (ranker.model.vocabulary.ids, ranker.model.names))
    predicted = ranker.settings.predicted if ranker.model.network.action_head else ()
    fields = [f"_{number}" for number in range(len(predicted))]
    actions = msgspec.defstruct("Actions", fields, rename=dict(zip(fields, predicted, strict=True)), gc=False)

    def as_structs(*columns: list[Any], chances: np.ndarray) -> list[Any]:
        return list(map(_Item, *columns, map(actions, *chances.T.tolist()) if predicted else repeat(None)))

    def as_dicts(*columns: list[Any], chances: np.ndarray) -> list[Any]:
        rows = zip(*columns, chances.tolist(), strict=True)
        if not predicted:
            return [{"item": a, "score": b, "name": c} for a, b, c, _ in rows]
        return [
            {"item": a, "score": b, "name": c, "actions": dict(zip(predicted, d, strict=False))}
            for a, b, c, d in rows
        ]

    def write(
        build: Callable[..., list[Any]], encode: Callable[[Any], bytes], job: Job, found: Scores
    ) -> bytes:
        scores, order = best_first(found.scores)
        rows, chances = found.rows[order], found.actions[order].astype(float).round(6)
        items = build(ids[rows].tolist(), scores[order].tolist(), names[rows].tolist(), chances=chances)
        return encode({"model_version": ranker.version, "items": items, "history": job.history._asdict()})

    return {
        "msgspec": partial(write, as_structs, msgspec.json.Encoder().encode),
        "pydantic-core": partial(write, as_dicts, pydantic_core.to_json),
    }


def _answer(ranker: Ranker, bodies: Sequence[bytes], read: Reader, write: Writer) -> Iterator[bytes]:
    jobs, ahead = tee(map(ranker.resolve, map(read, bodies)))
    return map(write, jobs, ranker.scorer.score_all(job.query for job in ahead))


def race(case: str, work: Workload, device: torch.device, quick: bool) -> Iterator[Row]:
    """Each peer replaces the reader or the writer, and keeps all else of ours."""
    ranker = Ranker.load(work.folder, device=device)
    readers = {
        "msgspec": _read_with_msgspec,
        "pydantic-core": lambda body: RANK.parse(pydantic_core.from_json(body, cache_strings="keys")),
    }
    codecs = {"ours": (read_request, ranker.answer_as_json)}
    codecs |= {f"{name} reads": (read, ranker.answer_as_json) for name, read in readers.items()}
    codecs |= {f"{name} writes": (read_request, write) for name, write in _writers(ranker).items()}
    answers = {name: partial(_answer, ranker, work.bodies(), *pair) for name, pair in codecs.items()}
    for name, answer in answers.items():
        require_same_replies(name, answer(), answers["ours"]())
    calls = {name: lambda answer=answer: sum(map(len, answer())) for name, answer in answers.items()}
    seconds = {name: timing.median for name, timing in measure(calls, device, quick).items()}
    own = seconds.pop("ours")
    yield from ({"case": case, "peer": name, "speedup": theirs / own} for name, theirs in seconds.items())

"""A plain FastAPI server around the LightGBM peer: `python -m ... FOLDER REDIS_PORT PORT WORKERS`.

It serves a workload with slates and one label, and knows only the users and items of its files.
"""

import asyncio
import json
import os
import sys
from pathlib import Path

import numpy as np
import uvicorn
from fastapi import FastAPI, Response
from pydantic import BaseModel

from .boosted import Model
from .features import Features, exposure
from .redis_counts import RedisCounts


class Ranking(BaseModel):
    user: str
    candidates: list[str]
    context: dict[str, str]
    timestamp: float | None = None


class Impression(BaseModel):
    id: str
    user: str
    items: list[str]
    context: dict[str, str]
    timestamp: float


class Event(BaseModel):
    user: str
    item: str
    impression: str
    timestamp: float


class Impressions(BaseModel):
    impressions: list[Impression]


class Events(BaseModel):
    events: list[Event]


def save(folder: Path, features: Features, model: Model) -> None:
    fields = json.dumps([features._asdict(), model.saved()], default=np.ndarray.tolist)
    (folder / "peer.json").write_text(fields)


def build() -> FastAPI:
    fields, saved = json.loads(Path(os.environ["PEER_FOLDER"], "peer.json").read_text())
    features = Features(**{name: np.array(x) if isinstance(x, list) else x for name, x in fields.items()})
    app, model, counts = FastAPI(), Model.loaded(saved), RedisCounts(features, int(os.environ["PEER_REDIS"]))

    def ids(user: str, items: list[str], context: dict[str, str]) -> tuple[np.ndarray, ...]:
        numbers = [features.users[user]], [features.items[item] for item in items]
        return *map(np.array, numbers), np.array([features.contexts[value] for value in context.values()])

    @app.post("/v1/rank")
    async def rank(body: Ranking) -> Response:
        asked = ids(body.user, body.candidates, body.context)
        newest, counters, co_clicks = await counts.read(asked)
        table = features.table(asked, np.array([body.timestamp or newest]), iter(counters), co_clicks)
        scores = model.logits(table, threads=1).tolist()
        ranked = sorted(zip(scores, body.candidates, strict=True), reverse=True)
        reply = {"items": [{"item": item, "score": score} for score, item in ranked]}
        return Response(json.dumps(reply), media_type="application/json")

    async def show(slate: Impression) -> None:
        size = len(slate.items)
        amounts = np.column_stack([np.ones(size), np.zeros(size), exposure(np.arange(size), size)])
        await counts.redis.set(f"slate:{slate.id}", json.dumps(slate.context), ex=86_400)
        await counts.add(ids(slate.user, slate.items, slate.context), slate.timestamp, amounts)

    async def click(event: Event) -> None:
        context = json.loads(await counts.redis.get(f"slate:{event.impression}"))
        await counts.add(ids(event.user, [event.item], context), event.timestamp, np.array([[0, 1, 0, 0]]))

    @app.post("/v1/impressions")
    async def impressions(body: Impressions) -> dict[str, int]:
        return {"stored": len(await asyncio.gather(*map(show, body.impressions)))}

    @app.post("/v1/events")
    async def events(body: Events) -> dict[str, int]:
        return {"stored": len(await asyncio.gather(*map(click, body.events)))}

    return app


if __name__ == "__main__":
    os.environ["PEER_FOLDER"], os.environ["PEER_REDIS"], port, workers = sys.argv[1:]
    uvicorn.run(
        f"{__package__}.lightgbm_server:build",
        factory=True,
        port=int(port),
        workers=int(workers),
        log_level="warning",
        timeout_worker_healthcheck=3_600,  # it is paused between its turns
    )

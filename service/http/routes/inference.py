"""The Open Inference Protocol (KServe V2), which Triton's clients speak."""

import reprlib
from typing import Any

import numpy as np
from fastapi import APIRouter, Request, Response

from ....models.ranker import Ranker
from ....models.requests.rank import RANK
from ....models.requests.ranking import Ranking
from ...core import Service
from ...errors import NotFound
from ...wire import tensors
from ..gate import exchange_of
from . import schemas

_UNKNOWN_SCORE = float(np.finfo(np.float32).min)  # a tensor has no null, and JSON no infinity


def router(service: Service) -> APIRouter:
    routes = APIRouter(prefix="/v2", tags=["Open Inference Protocol"])

    def live_version(request: Request) -> str:
        """Refuses a path that names any other model or version."""
        live = str(service.versions.live.version)
        if (model := request.path_params["model"]) != tensors.MODEL:
            raise NotFound(f"model: there is only {tensors.MODEL!r}, not {reprlib.repr(model)}")
        if (version := request.path_params.get("version", live)) != live:
            raise NotFound(f"version: {live} is being served, not {reprlib.repr(version)}")
        return live

    @routes.get("", **schemas.SERVER_METADATA)
    async def server_metadata(request: Request) -> dict[str, Any]:
        """The server's name, release and protocol extensions."""
        return {"name": "jagrank", "version": request.app.version, "extensions": ["binary_tensor_data"]}

    @routes.get("/health/live", responses=schemas.ERRORS)
    async def server_live() -> dict[str, bool]:
        """The same as `/health/live`."""
        service.require_live()
        return {"live": True}

    @routes.get("/health/ready", responses=schemas.ERRORS)
    async def server_ready() -> dict[str, bool]:
        """The same as `/health/ready`."""
        service.require_ready()
        return {"ready": True}

    async def model_metadata(request: Request) -> dict[str, Any]:
        """The model's tensors, and the version that is being served."""
        return {
            "name": tensors.MODEL,
            "versions": [live_version(request)],
            "platform": "jagrank",
            "inputs": [{"name": name, "datatype": "BYTES", "shape": [-1]} for name in tensors.INPUTS],
            "outputs": [{"name": tensors.OUTPUT, "datatype": "FP32", "shape": [-1]}],
        }

    async def model_ready(request: Request) -> dict[str, Any]:
        """503 until the model is warm."""
        live_version(request)
        service.require_ready()
        return {"name": tensors.MODEL, "ready": True}

    async def infer(request: Request) -> Response:
        """Score `candidates` for a `history`. The scores keep the candidates' order."""
        live_version(request)  # nothing is awaited before `rank` takes this version
        exchange = exchange_of(request)
        inference = tensors.decode(exchange.body, request.headers)
        ranking = await service.rank(wanted := RANK.parse(inference.fields), exchange, Ranker.answer)
        candidates = wanted.candidates.tolist() if wanted.candidates else []
        body, headers = tensors.encode(inference, ranking.model_version, _scores(ranking, candidates))
        return Response(body, headers=headers)

    model = schemas.parameter("path", "model", schemas.TEXT, tensors.MODEL)
    version = schemas.parameter("path", "version", schemas.TEXT, str(service.versions.live.version))
    for path, named in ("/models/{model}", [model]), ("/models/{model}/versions/{version}", [model, version]):
        routes.get(path, **schemas.taking(named, schemas.MODEL_METADATA))(model_metadata)
        routes.get(f"{path}/ready", **schemas.taking(named, schemas.MODEL_READY))(model_ready)
        routes.post(f"{path}/infer", **schemas.taking(named, schemas.INFER))(infer)
    return routes


def _scores(ranking: Ranking, candidates: list[str]) -> np.ndarray:
    known = {ranked.item: ranked.score for ranked in ranking.items if ranked.score is not None}
    return np.array([known.get(item, _UNKNOWN_SCORE) for item in candidates], "<f4")

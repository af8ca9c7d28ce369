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
from . import replies
from .routing import new_router, own_reader

_UNKNOWN_SCORE = float(np.finfo(np.float32).min)  # a tensor has no null, and JSON no infinity


class TensorMetadata(replies.Reply):
    name: str
    datatype: str
    shape: list[int]


class OutputTensor(TensorMetadata):
    data: list[float]


class ServerMetadata(replies.Reply):
    name: str
    version: str
    extensions: list[str]


class ModelMetadata(replies.Reply):
    name: str
    versions: list[str]
    platform: str
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]


class ModelReady(replies.Reply):
    name: str
    ready: bool


class Inferred(replies.Reply):
    model_name: str
    model_version: str
    id: str | None = None
    outputs: list[OutputTensor]


_EXAMPLE = {
    "inputs": [
        {"name": "history", "datatype": "BYTES", "shape": [2], "data": ["1", "260"]},
        {"name": "candidates", "datatype": "BYTES", "shape": [2], "data": ["1196", "2571"]},
    ]
}


def router(service: Service) -> APIRouter:
    routes = new_router("Open Inference Protocol", prefix="/v2")

    def live_version(request: Request) -> str:
        """Refuses a path that names any other model or version."""
        live = str(service.versions.live.version)
        if (model := request.path_params["model"]) != tensors.MODEL:
            raise NotFound(f"model: there is only {tensors.MODEL!r}, not {reprlib.repr(model)}")
        if (version := request.path_params.get("version", live)) != live:
            raise NotFound(f"version: {live} is being served, not {reprlib.repr(version)}")
        return live

    @routes.get("", response_model=ServerMetadata)
    async def server_metadata(request: Request) -> dict[str, Any]:
        """The server's name, release and protocol extensions."""
        return {"name": "jagrank", "version": request.app.version, "extensions": ["binary_tensor_data"]}

    @routes.get("/health/live")
    async def server_live() -> dict[str, bool]:
        """The same as `/health/live`."""
        service.require_live()
        return {"live": True}

    @routes.get("/health/ready")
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
            "inputs": [
                {"name": name, "datatype": kind, "shape": [-1]}
                for name, kind in _inputs(service.versions.live).items()
            ],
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
        inference = tensors.decode(exchange.body, request.headers, list(_inputs(service.versions.live)))
        ranking = await service.rank(wanted := RANK.parse(inference.fields), exchange, Ranker.answer)
        candidates = wanted.candidates.tolist() if wanted.candidates else []
        body, headers = tensors.encode(inference, ranking.model_version, _scores(ranking, candidates))
        return Response(body, headers=headers)

    model, version = _in_path("model", tensors.MODEL), _in_path("version", str(service.versions.live.version))
    body = own_reader(tensors.REQUEST_SCHEMA, _EXAMPLE)
    for path, named in ("/models/{model}", [model]), ("/models/{model}/versions/{version}", [model, version]):
        extra = {"parameters": named}
        routes.get(path, response_model=ModelMetadata, openapi_extra=extra)(model_metadata)
        routes.get(f"{path}/ready", response_model=ModelReady, openapi_extra=extra)(model_ready)
        routes.post(f"{path}/infer", response_model=Inferred, openapi_extra=extra | body)(infer)
    return routes


def _inputs(ranker: Ranker) -> dict[str, str]:
    """The datatype of each."""
    source = ranker.scorer.stages.features
    features = {
        x.name: "FP64" if x.categories is None else "BYTES" for x in (source.features if source else ())
    }
    texts = dict.fromkeys([*tensors.INPUTS, *[tensors.SEARCH_INPUT] * ranker.reads_search], "BYTES")
    return texts | features | texts


def _in_path(name: str, example: str) -> dict[str, Any]:
    return {"in": "path", "name": name, "required": True, "schema": {"type": "string"}, "example": example}


def _scores(ranking: Ranking, candidates: list[str]) -> np.ndarray:
    known = {ranked.item: ranked.score for ranked in ranking.items if ranked.score is not None}
    return np.array([known.get(item, _UNKNOWN_SCORE) for item in candidates], "<f4")

"""Ranking."""

from collections.abc import Awaitable

from ...models.ranker import Ranker
from ..bodies import read_request
from ..core import Service
from ..exchange import Exchange
from . import schemas
from .bare import App

PATH = "/v1/rank"


def add_to(app: App, service: Service) -> None:
    def rank(exchange: Exchange) -> Awaitable[bytes]:
        """Rank `candidates`, or the whole catalogue, for a history."""
        return service.rank(read_request(exchange.body), exchange, Ranker.answer_as_json)

    app.post_bare(PATH, rank, tags=["ranking"], **schemas.RANK)

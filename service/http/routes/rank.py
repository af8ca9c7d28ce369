"""Ranking."""

from collections.abc import Awaitable

from ....models.ranker import Ranker
from ...core import Service
from ...exchange import Exchange
from ...wire.bodies import read_request
from . import schemas
from .bare import App


def add_to(app: App, service: Service) -> None:
    def rank(exchange: Exchange) -> Awaitable[bytes]:
        """Rank `candidates`, or the whole catalogue, for a history."""
        return service.rank(read_request(exchange.body), exchange, Ranker.answer_as_json)

    app.post_bare("/v1/rank", rank, tags=["ranking"], **schemas.RANK)

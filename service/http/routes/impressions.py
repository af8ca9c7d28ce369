"""Reporting what was shown."""

import time

from ....models.errors import RequestError
from ....models.requests.stored import ADD_IMPRESSIONS, NewImpression
from ....models.stores.store import Impression
from ...core import Service
from ...engine.versions import Versions
from ...exchange import Exchange
from ...wire.bodies import parse_json
from . import schemas
from .bare import App


def add_to(app: App, service: Service) -> None:
    async def add_impressions(exchange: Exchange) -> bytes:
        """Store all the impressions durably, or none. A user's repeated `id` is stored once."""
        service.store_for(exchange)
        reported, now = ADD_IMPRESSIONS.parse(parse_json(exchange.body)).impressions, round(time.time(), 6)
        impressions = [
            _checked(f"impressions[{index}]", new, service.versions, now)
            for index, new in enumerate(reported)
        ]
        stored = await service.write(exchange, lambda store: store.add_impressions(impressions))
        totals = service.metrics.totals
        totals["stored_impressions"] += stored
        totals["shown_items"] += sum(len(impression.items) for impression in impressions) if stored else 0
        return b'{"stored":%d,"repeated":%d}' % (stored, len(impressions) - stored)

    app.post_bare("/v1/impressions", add_impressions, tags=["stored histories"], **schemas.IMPRESSIONS)


def _checked(place: str, new: NewImpression, versions: Versions, now: float) -> Impression:
    """With its defaults filled in."""
    lineup = versions.lineup
    version = new.model_version or lineup.member(new.user).ranker.version
    if version not in lineup.members and not versions.has_existed(version):
        raise RequestError(f"{place}.model_version: there has been no version {version}")
    if new.context:
        lineup.require_known_context(f"{place}.context", new.context, version)
    moment = now if new.timestamp is None else min(new.timestamp, now)
    return Impression(new.id, new.user, new.items, new.context or {}, moment, version)

"""Reporting what was shown."""

import time

from ....models.errors import RequestError
from ....models.requests.stored import ADD_IMPRESSIONS
from ....models.stores.store import Impression
from ...core import Service
from ...exchange import Exchange
from ...wire.bodies import parse_json
from . import schemas
from .bare import App


def add_to(app: App, service: Service) -> None:
    async def add_impressions(exchange: Exchange) -> bytes:
        """Store all the impressions durably, or none. A user's repeated `id` is stored once."""
        service.store_for(exchange)
        now, lineup, impressions = round(time.time(), 6), service.versions.lineup, []
        for index, new in enumerate(ADD_IMPRESSIONS.parse(parse_json(exchange.body)).impressions):
            version = new.model_version or lineup.member(new.user).ranker.version
            if version not in lineup.members and not service.versions.has_existed(version):
                raise RequestError(f"impressions[{index}].model_version: there has been no version {version}")
            if context := new.context or {}:
                lineup.require_known_context(f"impressions[{index}].context", context, version)
            moment = now if new.timestamp is None else min(new.timestamp, now)
            impressions.append(Impression(new.id, new.user, new.items, context, moment, version))
        stored = await service.write(exchange, lambda store: store.add_impressions(impressions))
        totals = service.metrics.totals
        totals["stored_impressions"] += stored
        totals["shown_items"] += sum(len(impression.items) for impression in impressions) if stored else 0
        return b'{"stored":%d,"repeated":%d}' % (stored, len(impressions) - stored)

    app.post_bare("/v1/impressions", add_impressions, tags=["stored histories"], **schemas.IMPRESSIONS)

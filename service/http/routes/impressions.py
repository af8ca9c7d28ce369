"""Reporting what was shown."""

import time

from ....models.requests.stored import ADD_IMPRESSIONS
from ...core import Service
from ...exchange import Exchange
from ...stores.store import Impression
from ...wire.bodies import parse_json
from . import schemas
from .bare import App


def add_to(app: App, service: Service) -> None:
    async def add_impressions(exchange: Exchange) -> bytes:
        """Store all the impressions durably, or none. A user's repeated `id` is stored once."""
        service.store_for(exchange)
        now, live, impressions = round(time.time(), 6), service.versions.live, []
        for index, new in enumerate(ADD_IMPRESSIONS.parse(parse_json(exchange.body)).impressions):
            context, version = new.context or {}, new.model_version or live.version
            if live.counters:  # or else any key is kept, for a first version to learn from
                live.counters.layout.require_known(f"impressions[{index}].context", context)
            moment = now if new.timestamp is None else min(new.timestamp, now)
            impressions.append(Impression(new.id, new.user, new.items, context, moment, version))
        keep = service.options.keep_seconds
        stored = await service.write(exchange, lambda store: store.add_impressions(impressions, keep))
        totals = service.metrics.totals
        totals["stored_impressions"] += stored
        totals["shown_items"] += sum(len(impression.items) for impression in impressions) if stored else 0
        return b'{"stored":%d,"repeated":%d}' % (stored, len(impressions) - stored)

    app.post_bare("/v1/impressions", add_impressions, tags=["stored histories"], **schemas.IMPRESSIONS)

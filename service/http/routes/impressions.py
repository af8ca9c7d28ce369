"""Reporting what was shown."""

import time
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Request

from ....models.errors import RequestError
from ....models.stores.store import Added, Impression, Store
from ...core import Service
from ...engine.group_commit import GroupCommit
from ...engine.versions import Versions
from ...exchange import Exchange
from ..gate import exchange_of
from . import bodies, replies
from .routing import new_router, with_example

_EXAMPLE = {"impressions": [{"id": "page-1", "user": "ada", "items": ["1", "260"]}]}


def router(service: Service) -> APIRouter:
    routes, groups = new_router("stored histories"), GroupCommit[Impression](service.admission)

    @routes.post("/v1/impressions")
    async def add_impressions(
        body: Annotated[bodies.AddImpressions, with_example(_EXAMPLE)], request: Request
    ) -> replies.Stored:
        """Store all the impressions durably, or none. A user's repeated `id` is stored once."""
        service.store_for(exchange := exchange_of(request))
        reported, now = body.impressions, round(time.time(), 6)
        impressions = [
            _checked(f"impressions[{index}]", new, service.versions, now)
            for index, new in enumerate(reported)
        ]
        added = await groups.add(impressions, partial(_add, service, exchange))
        service.metrics.totals["stored_impressions"] += len(added)
        for at, version in added.items():
            service.metrics.totals["shown_items"] += len(impressions[at].items)
            service.metrics.outcomes.shown(version or 0, len(impressions[at].items))
        return replies.Stored(stored=len(added), repeated=len(impressions) - len(added))

    return routes


async def _add(service: Service, exchange: Exchange, impressions: list[Impression]) -> Added:
    members, added = service.versions.lineup.members, Added()
    is_sampled = not service.admission.is_crowded  # scoring a sample would take time from rankings

    def add(store: Store) -> None:
        for version, served in members.items():
            if served.sample and is_sampled:
                own = [one for one in impressions if one.model_version == version]
                served.sample.score_some(own, served.users.read)
        store.add_impressions(impressions, added)

    await service.write(exchange, add)
    return added


def _checked(place: str, new: bodies.NewImpression, versions: Versions, now: float) -> Impression:
    """The impression as it is to be stored: checked, and with its defaults filled in."""
    lineup = versions.lineup
    version = new.model_version or lineup.member(new.user or None).ranker.version
    if version not in lineup.members and not versions.has_existed(version):
        raise RequestError(f"{place}.model_version: there has been no version {version}")
    if new.context:
        lineup.require_known_context(f"{place}.context", new.context, version)
    if new.features:
        lineup.require_known_features(f"{place}.features", new.features, version)
    return new.as_stored(version, now)

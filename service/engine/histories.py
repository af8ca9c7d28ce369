"""Reading no more of a user's stored events than a job needs."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np

from ...models.catalogue.vocabulary import UNKNOWN
from ...models.networks.settings import Settings
from ...models.ranker import Ranker
from ...models.requests.history import NO_HISTORY, History
from ...models.requests.items import Edits
from ...models.scoring.actions import action_number, dislike_mask
from ...models.signals.newcomers import with_event
from ...models.stores.store import Event, Store
from ...models.strings import Strings

_LOOK_BACK = 50  # an item that is among so many of the user's newest events is not news


def history_for(ranker: Ranker, store: Store, user: str) -> History:
    """Of the events that are too old to be encoded, only the items: they are counted, and may be excluded."""
    most = ranker.settings.max_history
    if ranker.counters:  # they hold the labels on impressions, so only other events are needed
        if not store.has_plain_events():
            return NO_HISTORY
        events = store.history(user, count := most + most // 4)
        plain = [event for event in events if event.impression is None]
        if len(events) == count and len(plain) < most:  # labels have crowded some out
            plain = [event for event in store.history(user) if event.impression is None]
        return History.of(plain[-count:])
    older, oldest_time, events = store.split_history(user, most + most // 4)
    history = History.of(events)
    if not older:
        return history
    if np.count_nonzero(ranker.catalogue.listing.find(history.items) != UNKNOWN) < most:
        return History.of(store.history(user))
    items = Strings.in_bytes(older)
    actions = Strings.in_bytes(older[-1:] * len(items))
    return History(items, actions, np.full(len(items), oldest_time, np.float64)).then(history)


def lessons_of(events: Sequence[tuple[str, Event]], new: set[str], store: Store, settings: Settings) -> Edits:
    """What events teach about the `new` items. Ask before storing them, so that a retry teaches nothing."""

    def counts(event: Event) -> bool:
        number = action_number(settings, event.action)
        return number != UNKNOWN and not dislike_mask(settings)[number]

    by_user, edits = defaultdict(list), []
    for user, event in events:
        if counts(event):
            by_user[user].append(event)
    for user, own in by_user.items():
        if any(event.item in new for event in own):
            before = [event.item for event in store.history(user, _LOOK_BACK) if counts(event)][::-1]
            for event in sorted(own, key=lambda event: event.timestamp or 0):
                if event.item in new and event.item not in before:
                    edits.append((event.item, partial(with_event, before)))
                before = [event.item, *before[: _LOOK_BACK - 1]]
    return edits

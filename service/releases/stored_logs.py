"""The store's contents as a training log. What is dated in the future waits for its time."""

import time
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress, count

import numpy as np

from ...models.events import action_name, known_action
from ...models.logs.checks.repeats import repeats_of_crawlers
from ...models.logs.event_log import Column, EventLog, ItemFile
from ...models.logs.impression_log import ImpressionLog
from ...models.logs.values.features import item_file
from ...models.networks.history import positions_in
from ...models.requests.rules import MAX_LIST
from ...models.signals.counters.layout import Layout
from ...models.stores.store import Store

_COLUMNS: dict[str, str | None] = {"user": "user_id", "item": "item_id", "time": "timestamp"}


def _numbering() -> defaultdict[str, int]:
    return defaultdict(count().__next__)


def stored_events(store: Store, undated: float, plain: bool = False) -> EventLog | None:
    """Events with no time get `undated`, or the time of their user's first dated one if that is earlier.

    `plain` leaves out those that name an impression.
    """
    users, items, actions, now = [], _numbering(), _numbering(), time.time()
    offsets, rows, moments, none = [0], array("q"), array("d"), actions[""]
    for user in store.users():
        past = (event for event in store.history(user) if (event.timestamp or 0) <= now)
        if events := [event for event in past if not plain or event.impression is None]:
            first = min([undated, *(event.timestamp for event in events if event.timestamp is not None)])
            for item, action, moment, *_ in events:
                rows.extend((items[item], actions[action_name(action)] if action else none))
                moments.append(first if moment is None else moment)
            users.append(user)
            offsets.append(len(moments))
    if not users:
        return None
    (own, done), names = np.array(rows).reshape(-1, 2).T, [*actions][1:]
    return EventLog(users, [*items], names, np.array(offsets), own, done, np.array(moments), _COLUMNS, 0)


def without_crawlers(log: EventLog) -> EventLog:
    """The log without crawlers' repeats, as a file of the same events would be read."""
    users = np.arange(len(log.user_ids)).repeat(np.diff(log.offsets))
    repeats, warning = repeats_of_crawlers(log.user_ids, users, log.items)
    return replace(log.only(~repeats), warnings={"crawlers": warning} if warning else {})


def stored_impressions(
    store: Store, layout: Layout, positioned: bool, features: Sequence[str] = ()
) -> ImpressionLog | None:
    """With the layout's labels and context, and these request features."""
    users, items, bits = _numbering(), _numbering(), {name: 1 << at for at, name in enumerate(layout.labels)}
    context = {column.name: (_numbering(), array("i")) for column in layout.context}
    owners, moments, offsets, rows = array("q"), array("d"), [0], array("q")
    amounts = {name: array("d") for name in compress(layout.labels, layout.units)}
    given, searches = {name: (_numbering(), array("i")) for name in features}, (_numbering(), array("i"))
    for impression, labels in store.impressions():
        marks, sums = dict.fromkeys(impression.items, 0), defaultdict[tuple[str, str], float](float)
        for item, action, value in labels:
            name = known_action(action, layout.labels) or "" if action else layout.labels[0]
            marks[item] |= bits.get(name, 0)
            sums[item, name] += value or 0
        for name, column in amounts.items():
            column.extend(sums[item, name] for item in marks)
        for name, (values, codes) in given.items():
            own = (impression.features or {}).get(name) or [None] * len(marks)
            codes.extend(-1 if value is None else values[value] for value in own)
        searches[1].append(searches[0][impression.search] if impression.search else -1)
        for item, mark in marks.items():
            rows.extend((items[item], mark))
        for name, (values, codes) in context.items():
            codes.append(values[impression.context[name]] if name in impression.context else -1)
        owners.append(users[impression.user])
        moments.append(impression.timestamp)
        offsets.append(len(rows) // 2)
    if not owners:
        return None
    shown, marks = np.array(rows).reshape(-1, 2).T
    return ImpressionLog(
        [*users],
        [*items],
        layout.labels,
        slate_ids=None,
        users=np.array(owners),
        moments=np.array(moments),
        context={name: Column([*values], np.array(codes)) for name, (values, codes) in context.items()},
        offsets=np.array(offsets),
        items=shown,
        positions=positions_in(np.diff(offsets)) if positioned else None,
        outcomes=marks[:, None] & [*bits.values()] > 0,
        columns=_COLUMNS,
        skipped_rows=0,
        amounts={name: np.array(column) for name, column in amounts.items()},
        features={name: Column([*values], np.array(codes)) for name, (values, codes) in given.items()},
        searches=Column([*searches[0]], np.array(searches[1])),
    )


def with_stored_users(file: ItemFile | None, store: Store) -> ItemFile | None:
    """The user file, with the stored attributes on top."""
    if not (stored := store.described_users()):
        return file
    users = {id: dict(own) for id, own in zip(file.ids, file.attributes, strict=True)} if file else {}
    users |= {id: users.get(id, {}) | own for id, own in stored.items()}
    return item_file(list(users), None, list(users.values()))


def stored_items(store: Store) -> Iterator[tuple[str, str | None]]:
    """Each id, with the JSON of its record."""
    revision = 0
    while (page := store.items(revision, MAX_LIST)).stored:
        yield from ((id, stored.record) for id, stored in page.stored.items())
        revision = page.revision

"""Which items were shown, and with what outcome: from label columns, or from actions."""

from typing import NamedTuple

import numpy as np

from ...errors import InputError
from ...events import NO_ACTION, action_key, action_name
from ..columns import listing, numbered
from ..impression_log import MAX_LABELS
from ..options import comma_list
from ..rows import Rows

_LOST_SHARE = 0.2  # of the labels


class Elsewhere(NamedTuple):
    """What users did that is no outcome of a showing. It is their history."""

    events: np.ndarray  # the event that tells of each
    item_ids: list[str]
    items: np.ndarray
    action_names: list[str]
    actions: np.ndarray  # indices into action_names
    earlier: np.ndarray | float = 0  # seconds before that event


class Showings(NamedTuple):
    """An entry for each time that an item was shown, in file order."""

    events: np.ndarray  # the event that tells of it
    item_ids: list[str]
    items: np.ndarray
    labels: tuple[str, ...]
    outcomes: np.ndarray  # [showings, labels]
    skipped_rows: int = 0
    unmatched: int = 0  # outcomes that follow no showing
    elsewhere: Elsewhere | None = None
    targets: np.ndarray | None = None  # for each event, the event of the showing that it follows, or -1

    def without(self, dropped: np.ndarray) -> "Showings":
        kept = ~dropped
        return self._replace(events=self.events[kept], items=self.items[kept], outcomes=self.outcomes[kept])


class Timeline(NamedTuple):
    """Who each event belongs to, and when it happened."""

    users: np.ndarray
    slates: np.ndarray  # -1 where none is named
    moments: np.ndarray
    order: np.ndarray  # the events in time order


def from_labels(rows: Rows) -> Showings:
    columns = numbered(rows.roles, "label")
    outcomes = np.empty((rows.count, len(columns)), bool)
    for index, (role, column) in enumerate(columns.items()):
        (found,) = rows.database.arrays(f"""
            SELECT CASE WHEN regexp_full_match({role}, '(?i)0([.,]0+)?|false') THEN 0
                WHEN regexp_full_match({role}, '(?i)1([.,]0+)?|true') THEN 1 ELSE -1 END::TINYINT FROM events
        """)
        if found[event := int(found.argmin())] < 0:
            raise InputError(
                f"{rows.place(event)}: the label {column!r} is {rows.quote(role, event)}, "
                "and must be 0, 1, true or false; mend it, or convert it with --query"
            )
        outcomes[:, index] = found
    labels = tuple(map(action_name, columns.values()))
    return Showings(np.arange(rows.count), *rows.number("item"), labels, outcomes)


def number_of_action(rows: Rows, names: list[str], flag: str, action: str) -> int:
    """The number, from 1, of the action that a flag names."""
    keys = list(map(action_key, names))
    if action_key(action) not in keys:
        raise InputError(
            f"{flag} {action}: no row has that action; "
            f"the column {rows.roles['action']!r} holds {listing(names[:MAX_LABELS]) or 'nothing'}"
        )
    return keys.index(action_key(action)) + 1


def from_actions(rows: Rows, shown_action: str, timeline: Timeline) -> Showings:
    names, actions = rows.actions()
    showing = number_of_action(rows, names, "--shown-action", shown_action)
    numbers = [number for number in range(1, len(names) + 1) if number != showing]
    if rows.options.label:
        numbers = [number_of_action(rows, names, "--label", name) for name in comma_list(rows.options.label)]
        if len({showing, *numbers}) <= len(numbers):
            raise InputError("--label must name each action once, and not that of --shown-action")
    labels = tuple(names[number - 1] for number in numbers)
    if len(labels) > MAX_LABELS:
        raise InputError(
            f"its {len(labels):,} other actions would each be a label, and the most is {MAX_LABELS}; "
            "choose some with --label"
        )
    item_ids, items = rows.number("item")
    shown = actions == showing
    pairs = timeline.users.astype(np.int64) * len(item_ids) + items
    targets = _latest_showing(pairs, shown, timeline)
    if (named := ~shown & (timeline.slates >= 0)).any():
        # A named slate settles it, even if the clocks disagree. It has one user.
        pairs = timeline.slates.astype(np.int64) * len(item_ids) + items
        targets[named] = _latest_showing(pairs, shown, timeline._replace(moments=np.zeros(rows.count)))[named]
    columns = np.full(len(names) + 1, -1)
    columns[numbers] = np.arange(len(numbers))
    labelled = columns[actions] >= 0
    matched = labelled & (targets >= 0)
    outcomes = np.zeros((rows.count, len(labels)), bool)
    outcomes[targets[matched], columns[actions[matched]]] = True
    unmatched, elsewhere = int((labelled & ~matched).sum()), None
    others = np.flatnonzero(~shown & ~matched & (actions != NO_ACTION))
    # A few actions that follow no showing have lost it. Many are what users did elsewhere.
    if unmatched > _LOST_SHARE * outcomes.sum() or len(others) > unmatched:
        elsewhere = Elsewhere(others, item_ids, items[others], names, actions[others] - 1)
    return Showings(
        np.flatnonzero(shown),
        item_ids,
        items[shown],
        labels,
        outcomes[shown],
        skipped_rows=int((actions == NO_ACTION).sum()),
        unmatched=unmatched,
        elsewhere=elsewhere,
        targets=np.where(shown, np.arange(rows.count), targets),
    )


def _latest_showing(keys: np.ndarray, shown: np.ndarray, timeline: Timeline) -> np.ndarray:
    """For each event, the latest shown one that has its key and is no later, or -1."""
    order = timeline.order[np.argsort(keys[timeline.order], kind="stable")]
    keys, moments, shown = keys[order], timeline.moments[order], shown[order]
    places = np.arange(len(order))
    before = np.maximum.accumulate(np.where(shown, places, 0))
    after = np.minimum.accumulate(np.where(shown, places, places[-1])[::-1])[::-1]
    has_before, has_after = (shown[near] & (keys[near] == keys) for near in (before, after))
    # At one moment, the showing listed before the event is the one, and failing that the one after it.
    tied_before, tied_after = (
        has_before & (moments[before] == moments),
        has_after & (moments[after] == moments),
    )
    targets = np.empty_like(order)
    targets[order] = np.select([tied_after & ~tied_before, has_before], [order[after], order[before]], -1)
    return targets

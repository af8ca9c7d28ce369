"""An impression log in other terms: a version's labels and context, or each user's events."""

from dataclasses import replace

import numpy as np

from ....kernels.jagged import offsets_of
from ...errors import InputError
from ...events import NO_ACTION
from ...logs.event_log import Column, EventLog, context_of
from ...logs.impression_log import ImpressionLog
from ...scoring.actions import known_action
from ...signals.boundary import OVERLAP_SECONDS
from ...signals.counters.layout import Layout
from ...training.items import numbered_after
from ...training.options import TrainOptions


def in_terms_of(layout: Layout, log: ImpressionLog) -> ImpressionLog:
    """With the version's labels and context, in its order."""
    if missing := [label for label in layout.labels if label not in log.labels]:
        raise InputError(f"the version has the label {missing[0]!r}, and the log has {', '.join(log.labels)}")
    absent = Column([], np.full(len(log.users), -1, np.int32))
    return replace(
        log,
        labels=layout.labels,
        outcomes=log.outcomes[:, list(map(log.labels.index, layout.labels))],
        context={column.name: log.context.get(column.name, absent) for column in layout.context},
    )


def with_labels(log: ImpressionLog, labels: tuple[str, ...]) -> ImpressionLog:
    """With these labels too. One that the log lacks is never set."""
    missing = tuple(label for label in labels if label not in log.labels)
    return replace(
        log, labels=log.labels + missing, outcomes=np.pad(log.outcomes, ((0, 0), (0, len(missing))))
    )


def slates_from(log: ImpressionLog, first: int) -> ImpressionLog:
    rows = slice(log.offsets[first], None)
    return replace(
        log,
        slate_ids=None,
        users=log.users[first:],
        moments=log.moments[first:],
        context=context_of(log.context, slice(first, None)),
        offsets=log.offsets[first:] - rows.start,
        items=log.items[rows],
        positions=None if log.positions is None else log.positions[rows],
        outcomes=log.outcomes[rows],
    )


def as_events(log: ImpressionLog, events: EventLog | None) -> EventLog:
    """Each user's labelled rows and other events together, up to the log's end.

    The log's users, items and labels keep their numbers. A row's action is the last of its labels,
    which is a dislike if it has one.
    """
    rows = np.flatnonzero(log.outcomes.any(1))
    slates = log.offsets.searchsorted(rows, "right") - 1
    users, items, moments = (
        log.users[slates].astype(np.int64),
        log.items[rows].astype(np.int64),
        log.moments[slates],
    )
    actions = len(log.labels) - log.outcomes[rows, ::-1].argmax(1)
    user_ids, item_ids, names = log.user_ids, log.item_ids, list(log.labels)
    dislikes = (*log.dislikes, *(events.dislikes if events else ()))
    if events:
        user_ids, own_users = numbered_after(user_ids, events.user_ids)
        spelled = [known_action(name, log.labels) or name for name in events.action_names]
        names, numbers = numbered_after(names, spelled)
        own_users, own_actions = (
            own_users.repeat(np.diff(events.offsets)),
            np.append(NO_ACTION, 1 + numbers)[events.actions],
        )
        own_moments = moments_beside(events, log)
        kept = own_moments <= log.moments[-1]
        used, own_items = np.unique(events.items[kept], return_inverse=True)
        item_ids, rows_of_used = numbered_after(item_ids, [events.item_ids[at] for at in used])
        own_users, own_items = own_users[kept], rows_of_used[own_items]
        own_moments, own_actions = own_moments[kept], own_actions[kept]
        # An event log often has the labels too, each a little after its impression.
        repeated = _follows(own_users, own_items, own_moments, users, items, moments)
        others = ~repeated | (own_actions > len(log.labels))
        users, items = np.append(users, own_users[others]), np.append(items, own_items[others])
        moments, actions = np.append(moments, own_moments[others]), np.append(actions, own_actions[others])
    order, offsets = np.lexsort([moments, users]), offsets_of(np.bincount(users, minlength=len(user_ids)))
    return EventLog(
        user_ids,
        item_ids,
        names,
        offsets,
        items[order],
        actions[order],
        moments[order],
        log.columns,
        0,
        dislikes=dislikes,
    )


def with_labels_wanted(options: TrainOptions, labels: tuple[str, ...]) -> TrainOptions:
    """`--target-actions` chooses among the event log's actions, and a label is always worth predicting."""
    return replace(options, target_actions=options.target_actions and (*labels, *options.target_actions))


def moments_beside(events: EventLog, log: ImpressionLog) -> np.ndarray:
    """An event log with no times is taken to be older than every slate."""
    return events.moments if events.timed else np.full(len(events.items), log.moments[0] - 1)


def _follows(
    users: np.ndarray,
    items: np.ndarray,
    moments: np.ndarray,
    label_users: np.ndarray,
    label_items: np.ndarray,
    label_moments: np.ndarray,
) -> np.ndarray:
    """Whether each event just follows a labelled row of its user and item, by the counters' own rule."""
    pairs = np.append(label_users << 32 | label_items, users << 32 | items)
    times = np.append(label_moments - 1, moments)
    order = np.lexsort([times, pairs])
    is_label = order < len(label_users)
    last_label = order[np.maximum.accumulate(np.where(is_label, np.arange(len(order)), 0))]
    follows = (last_label < len(label_users)) & (pairs[last_label] == pairs[order])
    follows &= times[order] - times[last_label] <= OVERLAP_SECONDS + 1
    found = np.empty(len(order), bool)
    found[order] = follows
    return found[len(label_users) :]

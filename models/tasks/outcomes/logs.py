"""An impression log in other terms: a version's labels and context, or each user's events."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from ....kernels.jagged import offsets_of
from ...errors import InputError
from ...events import NO_ACTION, known_action
from ...feed import NO_USER
from ...logs.event_log import Column, EventLog
from ...logs.impression_log import ImpressionLog
from ...networks.history import positions_in
from ...signals.boundary import OVERLAP_SECONDS
from ...signals.counters.layout import THRESHOLD, Layout, buckets
from ...training.head.objective import Rows
from ...training.items import numbered_after
from ...training.options import TrainOptions

_MOST_SET = 0.3  # of the rows


def in_terms_of(layout: Layout, log: ImpressionLog) -> ImpressionLog:
    """The log with the version's labels and context, in the version's order."""
    if missing := [label for label in layout.labels if label not in log.labels]:
        raise InputError(f"the version has the label {missing[0]!r}, and the log has {', '.join(log.labels)}")
    absent = Column([], np.full(len(log.users), -1, np.int32))
    values = dict(zip(layout.labels, layout.fixed.amounts[:, THRESHOLD].tolist(), strict=True))
    if changed := [name for name, least in values.items() if bool(least) != (name in log.amounts)]:
        raise InputError(
            f"{changed[0]!r} is a --label in one of the version and the log, and a --value in the other"
        )
    log = with_thresholds(log, {name: least for name, least in values.items() if least})
    return replace(
        log,
        labels=layout.labels,
        outcomes=log.outcomes[:, list(map(log.labels.index, layout.labels))],
        context={column.name: log.context.get(column.name, absent) for column in layout.context},
    )


def with_labels(log: ImpressionLog, layout: Layout) -> ImpressionLog:
    """The log with the version's labels too. One that the log lacks is never set."""
    missing = tuple(label for label in layout.labels if label not in log.labels)
    amounts = {
        name: np.zeros(len(log.items)) for name in compress(layout.labels, layout.units) if name in missing
    }
    outcomes = np.pad(log.outcomes, ((0, 0), (0, len(missing))))
    return replace(log, labels=log.labels + missing, outcomes=outcomes, amounts=log.amounts | amounts)


def scale_of(amounts: np.ndarray) -> tuple[float, float, float]:
    """A value's unit, threshold and cap, which make it about as rare and as large as a label."""
    given = amounts[amounts > 0] if amounts.any() else np.ones(1)
    is_rare = len(given) <= _MOST_SET * len(amounts)
    threshold = np.finfo(float).tiny if is_rare else np.quantile(amounts, 1 - _MOST_SET, method="higher")
    if threshold <= amounts.min():  # most rows have the least amount
        threshold = np.nextafter(amounts.min(), np.inf)
    return max(given.mean(), amounts.mean() / _MOST_SET), threshold, np.quantile(given, 0.999)


def with_thresholds(log: ImpressionLog, thresholds: Mapping[str, float]) -> ImpressionLog:
    """A value is then set where its amount reaches its threshold."""
    outcomes = log.outcomes.copy() if thresholds else log.outcomes
    for name, least in thresholds.items():
        outcomes[:, log.labels.index(name)] = log.amounts[name] >= least
    return replace(log, outcomes=outcomes)


def targets_of(log: ImpressionLog, units: Sequence[float]) -> np.ndarray:
    """[rows, labels] float32, as the head learns them."""
    targets = log.outcomes.astype(np.float32)
    for at, (name, unit) in enumerate(zip(log.labels, units, strict=True)):
        if unit:
            targets[:, at] = log.amounts[name] / unit
    return targets


def rows_of(log: ImpressionLog, units: Sequence[float], signals: np.ndarray) -> Rows:
    """The head's training rows for the log's last slates, which have these signals."""
    first = int(log.offsets.searchsorted(len(log.items) - len(signals)))
    sizes = np.diff(log.offsets[first:])
    places = buckets(positions_in(sizes) * (log.positions is not None))
    return Rows(
        signals,
        targets_of(log, units)[log.offsets[first] :],
        places,
        offsets_of(sizes),
        tuple(map(bool, units)),
    )


def users_of_rows(log: ImpressionLog, first: int) -> np.ndarray:
    """Each row's user, from the slate `first` on. Each anonymous slate counts as another user's."""
    users = log.users[first:].astype(np.int64)
    if NO_USER in log.user_ids:
        users = np.where(
            users == log.user_ids.index(NO_USER), len(log.user_ids) + np.arange(len(users)), users
        )
    return users.repeat(np.diff(log.offsets[first:]))


def slates_from(log: ImpressionLog, first: int) -> ImpressionLog:
    return log.slates(np.arange(len(log.users)) >= first)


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
    if NO_USER in user_ids:  # each of those rows is someone else's
        anonymous = np.flatnonzero(users == user_ids.index(NO_USER))
        users[anonymous] = len(user_ids) + np.arange(len(anonymous))
        user_ids = user_ids + [f"\0{number}" for number in range(len(anonymous))]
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
    return events.moments if events.timed and log.timed else np.full(len(events.items), log.moments[0] - 1)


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

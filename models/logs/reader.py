"""Reading a log of events or of impressions."""

from contextlib import closing

import numpy as np

from ..errors import InputError
from .columns import without_times
from .event_log import EventLog
from .impression_log import ImpressionLog
from .options import LogOptions, Source
from .rows import Rows
from .slates import group_into_slates
from .source import Database, blaming, parts_of
from .times import read_times


def read_log(source: Source, options: LogOptions | None = None) -> EventLog | ImpressionLog:
    """A table, one file, or all that match a glob, in the order of their names.

    The result is an ImpressionLog if `options.impressions`.
    """
    options = options or LogOptions()
    options.check()
    with closing(Database()) as database:
        rows = Rows(database, parts_of(source), options)
        with blaming(source):
            if not rows.count:
                raise InputError(f"none of its {rows.skipped:,} rows has both a user and an item")
            (timed,) = database.values("SELECT count(time) > 0 FROM events")
            if options.impressions and not timed:
                raise InputError(
                    f"{rows.place(0)} has no time, nor has any other; mend them{without_times(options)}"
                )
            moments = read_times(database, options, rows.place) if timed else np.arange(float(rows.count))
            if options.impressions:
                return group_into_slates(rows, moments, options)
            return _group_by_user(rows, moments, timed)


def _group_by_user(rows: Rows, moments: np.ndarray, timed: bool) -> EventLog:
    user_ids, users = rows.number("user")
    item_ids, items = rows.number("item")
    action_names, actions = rows.actions()
    by_time = rows.in_time_order(moments)
    # A plain sort of each user with the event's place attached is stable too, and far quicker.
    order = by_time[np.sort(users[by_time].astype(np.int64) << 32 | np.arange(len(users))) & 0xFFFFFFFF]
    offsets = np.concatenate([[0], np.bincount(users).cumsum()])
    events = items[order], actions[order], moments[order]
    roles = rows.roles if timed else rows.roles | {"time": None}
    return EventLog(user_ids, item_ids, action_names, offsets, *events, roles, rows.skipped)

"""Asking a ranker about the users of a log, as a caller of the server would."""

import numpy as np

from ..catalogue.vocabulary import subset
from ..logs.event_log import EventLog
from ..requests.history import History
from ..requests.rules import MAX_LIST
from ..strings import Strings


class Histories:
    def __init__(self, log: EventLog) -> None:
        self._log, self._ids, self._actions = (
            log,
            Strings.of(log.item_ids),
            Strings.of(["", *log.action_names]),
        )

    def between(self, start: int, stop: int) -> History:
        """The newest of these events, as many as a request or a store holds."""
        log, own = self._log, slice(max(start, stop - MAX_LIST), stop)
        return History(
            subset(self._ids, log.items[own].astype(np.int64)),
            subset(self._actions, log.actions[own].astype(np.int64)),
            log.moments[own].astype(np.float64) if log.timed else np.full(stop - own.start, np.nan),
        )

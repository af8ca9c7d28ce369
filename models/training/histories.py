"""Asking a ranker about the users of a log, as a caller of the server would."""

import numpy as np

from ..catalogue.vocabulary import subset
from ..logs.event_log import EventLog, context_at
from ..networks.settings import Settings
from ..requests.history import History
from ..requests.rank import Request
from ..requests.rules import MAX_LIST
from ..strings import Strings


class Histories:
    def __init__(self, log: EventLog) -> None:
        self._log, self._ids, self._actions = (
            log,
            Strings.of(log.item_ids),
            Strings.of(["", *log.action_names]),
        )

    def request(self, user: int, stop: int, settings: Settings) -> Request:
        """As of an event: with the user's earlier ones, and the context that the version reads."""
        log = self._log
        context = {
            key: value for key, value in context_at(log.context, stop).items() if key in settings.context
        }
        return Request(self.between(int(log.offsets[user]), stop), user=log.user_ids[user], context=context)

    def between(self, start: int, stop: int) -> History:
        """The newest of these events, as many as a request or a store holds."""
        log, own = self._log, slice(max(start, stop - MAX_LIST), stop)
        return History(
            subset(self._ids, log.items[own].astype(np.int64)),
            subset(self._actions, log.actions[own].astype(np.int64)),
            log.moments[own].astype(np.float64) if log.timed else np.full(stop - own.start, np.nan),
        )

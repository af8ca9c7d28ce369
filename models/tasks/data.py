"""What a run learns from."""

from typing import NamedTuple

from ..logs.event_log import EventLog, ItemFile
from ..logs.impression_log import ImpressionLog

Log = EventLog | ImpressionLog


class Data(NamedTuple):
    log: Log
    items: ItemFile | None = None
    users: ItemFile | None = None
    events: EventLog | None = None  # beside an impression log

"""Bringing a Redis store up to the current format.

The formats 2 and 4 only added keys and fields. Format 3 adds `arrived` and `spans`, and moves the pins into
`settings`. Those two sets are filled a page at a time, so that Redis never pauses for long. The last step
alone changes what an older format holds, so an upgrade that is cut short harms nothing.
"""

import time
from typing import Any

from ..store import FORMAT, PIN, RESTORING
from .keys import ARRIVALS, ARRIVED, PLAIN_EVENTS, PREFIX, SETTINGS, STORED_FORMAT
from .scripts import SHARED

_IF_STILL_OLD = f"""{SHARED}
local format = tonumber(call('GET', '{STORED_FORMAT}'))
if format == {FORMAT} or format == {RESTORING} then return '0' end
"""
# The cursor, and the time. Older formats did not record an arrival, so retention counts from the upgrade.
_NOTE_ARRIVALS = f"""{_IF_STILL_OLD}
local cursor, found = unpack(call('ZSCAN', SHOWN, ARGV[1], 'COUNT', 2000))
for n = 1, #found, 2 do call('ZADD', '{ARRIVED}', 'NX', ARGV[2], found[n]) end
return cursor
"""
# The cursor.
_NOTE_SPANS = f"""{_IF_STILL_OLD}
local cursor, found = unpack(call('ZSCAN', FEED, ARGV[1], 'COUNT', 2000))
for n = 1, #found, 2 do
    local position, _, _, fact = entry_parts(found[n])
    note_span(position, fact)
end
return cursor
"""
# The names of the pins.
_FINISH = f"""{_IF_STILL_OLD}
for _, name in ipairs(ARGV) do
    call('HSET', '{SETTINGS}', name, call('GET', '{PREFIX}' .. name))
    call('DEL', '{PREFIX}' .. name)
end
-- Only a pass over every history could tell that there are none.
if format < 3 and call('EXISTS', '{ARRIVALS}') == 1 then call('SET', '{PLAIN_EVENTS}', 1) end
call('SET', '{STORED_FORMAT}', {FORMAT})
"""


def upgrade(client: Any) -> None:
    now = time.time()
    for script in _NOTE_ARRIVALS, _NOTE_SPANS:
        cursor = client.eval(script, 1, STORED_FORMAT, 0, now)
        while int(cursor):
            cursor = client.eval(script, 1, STORED_FORMAT, cursor, now)
    client.eval(_FINISH, 1, STORED_FORMAT, *old_pin_names(client))


def old_pin_names(client: Any) -> list[str]:
    """Up to format 2, each pin was a key."""
    keys = set(client.scan_iter(f"{PREFIX}{PIN}*", count=10_000))
    return [(key if isinstance(key, str) else key.decode()).removeprefix(PREFIX) for key in keys]

"""When a store rewrites its files, to remove the traces of erased users.

A rewrite costs time in proportion to the store, so a larger one has it more rarely. One serves all the
erasures before it. Its state is in the store's settings, so a restart forgets nothing.
"""

import time
from collections.abc import Mapping

# The names of settings. They describe one set of files, so no backup holds them.
REWRITE_TRIED = "rewrite_tried"  # the time of the last try
REWRITTEN_TO = "rewritten_to"  # the feed's position of the last erasure that has left no trace
REWRITE_BEGUN = "rewrite_begun"  # the same for a rewrite that Redis is still running
REWRITE_SETTINGS = REWRITE_TRIED, REWRITTEN_TO, REWRITE_BEGUN

_BYTES_PER_SECOND = 100_000  # of waiting; a rewrite is some hundred times as fast
_LONGEST_WAIT_SECONDS = 23 * 3_600


def is_due(oldest_erasure: float, size_bytes: int, settings: Mapping[str, str]) -> bool:
    wait = min(size_bytes / _BYTES_PER_SECOND, _LONGEST_WAIT_SECONDS)
    return time.time() >= max(oldest_erasure, float(settings.get(REWRITE_TRIED, 0))) + wait

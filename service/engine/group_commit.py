"""Group commit: small writes that arrive while the store is busy share its next transaction.

A transaction and the counting after it cost far more than one event or impression does.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from ...models.stores.store import Added
from ..errors import Overloaded
from .admission import Admission

Record = TypeVar("Record")
_LARGE = 64  # records, from which a call has a transaction of its own
_GATHERING_SECONDS = 0.1  # in overload, when rankings wait longer than this too


@dataclass
class _Group(Generic[Record]):
    records: list[Record]
    written: asyncio.Task[Added]
    calls: int = 0


class GroupCommit(Generic[Record]):
    def __init__(self, admission: Admission) -> None:
        self._admission, self._writing = admission, asyncio.Lock()
        self._next: _Group[Record] | None = None

    async def add(self, records: list[Record], write: Callable[[list[Record]], Awaitable[Added]]) -> Added:
        """Returns which of these records were new, once all are stored.

        A group is stored by its first caller's `write`, which must store all the records or none.
        """
        if len(records) >= _LARGE:
            return await write(records)
        group = self._next = self._next or _Group([], asyncio.create_task(self._write_next(write)))
        if group.calls >= self._admission.max_queue:
            raise Overloaded(f"{group.calls} requests are already waiting for the store")
        places = range(len(group.records), len(group.records) + len(records))
        group.records += records
        group.calls += 1
        added = await asyncio.shield(group.written)
        return {own: added[place] for own, place in enumerate(places) if place in added}

    async def _write_next(self, write: Callable[[list[Record]], Awaitable[Added]]) -> Added:
        async with self._writing:
            if self._admission.is_crowded:
                await asyncio.sleep(_GATHERING_SECONDS)
            group, self._next = self._next, None
            assert group
            return await write(group.records)

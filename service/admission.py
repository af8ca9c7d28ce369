"""Admitting rank requests, in a way that keeps each turn of the event loop short.

The loop reads every ready socket in one turn. If it also handled them all, a turn under load would last a
quarter of a second, and a probe needs several. So a few go on in each turn, and the rest count as queued.
"""

import asyncio
from collections import deque

from .scheduler import Scheduler

_PER_TURN = 16


class Admission:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._waiting = scheduler, deque[asyncio.Future[None]]()
        self._expected = self._passed = 0  # in this turn
        self._turning = False

    def __len__(self) -> int:
        return len(self._waiting)

    def expect(self) -> bool:
        """Whether there will be room for a request that is just arriving."""
        if self._expected + len(self._waiting) >= self._scheduler.room:
            return False
        self._expected += 1
        self._watch_turn()
        return True

    def require_room(self) -> None:
        self._scheduler.require_room(len(self._waiting))

    async def take_turn(self) -> None:
        self._watch_turn()
        if self._waiting or self._passed >= _PER_TURN:
            self._waiting.append(turn := asyncio.get_running_loop().create_future())
            await turn
        else:
            self._passed += 1

    def _watch_turn(self) -> None:
        if not self._turning:
            self._turning = True
            asyncio.get_running_loop().call_soon(self._next_turn)

    def _next_turn(self) -> None:
        self._expected, self._passed, self._turning = 0, 0, False
        while self._waiting and self._passed < _PER_TURN:
            if not (turn := self._waiting.popleft()).cancelled():
                turn.set_result(None)
                self._passed += 1
        if self._passed:
            self._watch_turn()

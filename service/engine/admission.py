"""Whether a rank request gets in, and when. Nothing else decides that.

The queue is all that was admitted and is not being computed: requests that wait for their turn on the event
loop, those that wait for a batch, and results that the loop has yet to fetch.

The loop reads every ready socket in one turn. If it also handled them all, a turn under load would last a
quarter of a second, and a probe needs several. So only a few requests go on in each turn.
"""

import asyncio
from collections import deque
from collections.abc import Callable

from ..errors import Overloaded

_PER_TURN = 16


class Admission:
    def __init__(self, max_queue: int, backlog: Callable[[], int]) -> None:
        """`backlog` counts the part of the queue that the scheduler holds."""
        self.max_queue, self._backlog = max_queue, backlog
        self.when_full = f"the queue is full, at {max_queue} requests"
        self.waiting = 0  # for a turn
        self._line = deque[asyncio.Future[None]]()
        self._expected = self._passed = 0  # in this turn
        self._turning = False

    @property
    def room(self) -> int:
        return self.max_queue - self.waiting - self._backlog()

    @property
    def is_crowded(self) -> bool:
        return 2 * self.room < self.max_queue

    async def enter(self) -> None:
        """Raises Overloaded, or returns when it is this request's turn."""
        if self.room <= 0:
            raise Overloaded(self.when_full)
        self._watch_turn()
        if not self._line and self._passed < _PER_TURN:
            self._passed += 1
            return
        self._line.append(turn := asyncio.get_running_loop().create_future())
        self.waiting += 1
        try:
            await turn
        finally:
            self.waiting -= 1

    def expect(self) -> bool:
        """Whether `enter` will take a request whose first bytes have just come, after others that have."""
        if self.room <= self._expected:
            return False
        self._expected += 1
        self._watch_turn()
        return True

    def _watch_turn(self) -> None:
        if not self._turning:
            self._turning = True
            asyncio.get_running_loop().call_soon(self._next_turn)

    def _next_turn(self) -> None:
        self._expected, self._passed, self._turning = 0, 0, False
        while self._line and self._passed < _PER_TURN:
            if not (turn := self._line.popleft()).cancelled():
                turn.set_result(None)
                self._passed += 1
        if self._passed:
            self._watch_turn()

"""A version of the folder that is loaded to be looked at, while users are served by the live ones."""

import asyncio
from collections.abc import Awaitable, Callable

from .lineup import Lineup
from .served import Served

_IDLE_SECONDS = 300


class Preview:
    """It holds one version at a time, and lets go of it once nobody has asked for a while."""

    def __init__(self, load: Callable[[int], Awaitable[Served]]) -> None:
        self._load, self._loading = load, asyncio.Lock()
        self._served: Served | None = None
        self._expiry: asyncio.TimerHandle | None = None

    async def lineup_of(self, version: int) -> Lineup:
        """A lineup of that version alone, which has counted all that the store holds."""
        async with self._loading:
            if self._expiry:
                self._expiry.cancel()
            if not (self._served and self._served.ranker.version == version):
                self.close()
                self._served = await self._load(version)
            self._expiry = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self.close)
            await asyncio.to_thread(self._served.catch_up)
            return Lineup({version: self._served})

    def close(self) -> None:
        if self._served:
            self._served.close()
            self._served = None

"""What the workers of one server have in common, besides the store."""

import asyncio
import json
import os
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, closing, suppress
from typing import NamedTuple

from ...models.disk import Lock, scratch_folder
from ...models.storage.files import share_copies_in
from ..errors import Conflict
from .stamps import Stamp
from .totals import Figures


class Note(NamedTuple):
    """What a worker last said of itself. It outlives the worker, and its successor starts from it."""

    pid: int
    pins: list[str]  # its Standing
    figures: Figures


class Commons:
    """Made before the fork. Its folder is for this user alone, and has a socket and a note for each seat."""

    def __init__(self, seats: int) -> None:
        self.seats, self.supervisor_pid = range(seats), os.getpid()
        self.feed_stamp, self.items_stamp = Stamp(), Stamp()
        self._scratch = ExitStack()
        self._folder = self._scratch.enter_context(scratch_folder())
        self._in_use = Lock(self._folder, shared=True)  # systemd's cleaner passes over a locked folder
        self.copies = share_copies_in(self._folder / "copies")
        (self._folder / "swap").touch()

    def close(self) -> None:
        self._scratch.close()

    def swap_lock(self) -> Lock:
        try:
            return Lock(self._folder / "swap")
        except BlockingIOError:
            raise Conflict("a swap is already running") from None

    def leave_note(self, seat: int, note: Note) -> None:
        (draft := self._folder / f"{seat}.draft").write_text(json.dumps(note))
        draft.replace(draft.with_suffix(".json"))

    def note(self, seat: int) -> Note | None:
        with suppress(FileNotFoundError):
            return Note(*json.loads((self._folder / f"{seat}.json").read_bytes()))
        return None

    async def answer(self, seat: int, reply_to: Callable[[str], Awaitable[str]]) -> asyncio.Server:
        """Takes siblings' questions from now on. A question and its answer are a line each."""

        async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            with closing(writer), suppress(OSError):
                question = (await reader.readline()).decode().strip()
                writer.write(f"{await reply_to(question)}\n".encode())

        return await asyncio.start_unix_server(converse, str(self._folder / f"{seat}.socket"))

    async def ask(self, seat: int, question: str, seconds: float | None = None) -> str | None:
        """None if the seat is empty, or its worker dies or takes too long."""
        with suppress(ConnectionError, FileNotFoundError, TimeoutError):
            async with asyncio.timeout(seconds):
                reader, writer = await asyncio.open_unix_connection(str(self._folder / f"{seat}.socket"))
                with closing(writer):
                    writer.write(f"{question}\n".encode())
                    return (await reader.readline()).decode().strip() or None
        return None

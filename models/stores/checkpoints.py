"""Keeping a large value in a store without holding up its other writers.

A save writes a draft in chunks, under a token of its own, and then points the name at it in one step.
"""

import uuid
from abc import ABC, abstractmethod
from contextlib import suppress

from ..errors import StoreError

CHUNK_BYTES = 1 << 20
KEPT_NAMES = 3
DRAFT_SECONDS = 600  # a draft that has not grown for so long has lost its writer


class Checkpoints(ABC):
    def save(self, name: str, position: int, data: bytes) -> None:
        token, view, starts = uuid.uuid4().hex, memoryview(data), range(0, len(data) or 1, CHUNK_BYTES)
        try:
            for number, start in enumerate(starts):
                self._write(token, number, view[start : start + CHUNK_BYTES])
            if not self._publish(name, token, position, len(starts)):
                raise StoreError("the store dropped part of a checkpoint while it was being saved")
        finally:
            with suppress(StoreError):  # what is left goes with a later save
                self._tidy(token)

    def load(self, name: str) -> tuple[int, bytes] | None:
        tried = None
        while found := self._find(name):
            if found == tried:  # so it was no newer save that took the chunk away
                return None
            (token, position, count), chunks, tried = found, [], found
            while len(chunks) < count and (chunk := self._read(token, len(chunks))) is not None:
                chunks.append(chunk)
            if len(chunks) == count:
                return position, b"".join(chunks)
        return None

    @abstractmethod
    def drop_erased(self) -> None:
        """Remove those that predate an erasure. A server that counts saves a new one soon after each."""

    @abstractmethod
    def _write(self, token: str, number: int, chunk: memoryview) -> None: ...

    @abstractmethod
    def _publish(self, name: str, token: str, position: int, count: int) -> bool:
        """If the draft is whole, give it the name and drop the checkpoints that must go.

        A checkpoint predates an erasure if its position does, or if the feed's did when it was saved.
        """

    @abstractmethod
    def _tidy(self, token: str) -> None:
        """Remove this draft, unless it was published, and any chunks that nobody owns."""

    @abstractmethod
    def _find(self, name: str) -> tuple[str, int, int] | None:
        """The token, the position and the number of chunks."""

    @abstractmethod
    def _read(self, token: str, number: int) -> bytes | None: ...

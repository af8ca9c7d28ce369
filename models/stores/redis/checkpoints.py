"""Checkpoints as lists in Redis."""

from ..checkpoints import DRAFT_SECONDS, Checkpoints
from . import keys, scripts
from .connection import Connection


class RedisCheckpoints(Checkpoints):
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def drop_erased(self) -> None:
        self._connection.run(scripts.DROP_ERASED)

    def _write(self, token: str, number: int, chunk: memoryview) -> None:
        with self._connection.client() as client:
            draft = keys.DRAFT + token
            client.pipeline().rpush(draft, chunk).expire(draft, DRAFT_SECONDS).execute()

    def _publish(self, name: str, token: str, position: int, count: int) -> bool:
        return bool(self._connection.run(scripts.PUBLISH, name, token, position, count))

    def _tidy(self, token: str) -> None:
        with self._connection.client() as client:
            client.unlink(keys.DRAFT + token)

    def _find(self, name: str) -> tuple[str, int, int] | None:
        with self._connection.client() as client:
            saved = client.hget(keys.COUNTS, name)
        if saved is None:
            return None
        token, position, count, *_ = saved.decode().split()
        return token, int(position), int(count)

    def _read(self, token: str, number: int) -> bytes | None:
        with self._connection.client() as client:
            return client.lindex(keys.CHUNKS + token, number)

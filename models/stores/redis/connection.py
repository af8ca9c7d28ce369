"""Connections to Redis, and the checks that come before their use."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from ...errors import InputError, StoreError
from ..store import FORMAT, PATIENCE_SECONDS, LossyStore, require_format
from .keys import STORED_FORMAT
from .upgrade import upgrade


class Connection:
    """Checks the store on first use, and again after an error, since another Redis may then answer."""

    def __init__(self, url: str, decode: bool, checks: bool = True, require_durable: bool = False) -> None:
        try:
            # No retries: an append whose reply was lost may have been stored.
            self._redis: Any = redis.Redis.from_url(
                url,
                decode_responses=decode,
                socket_timeout=PATIENCE_SECONDS,
                socket_connect_timeout=PATIENCE_SECONDS,
                retry=Retry(NoBackoff(), 0),
            )
        except ValueError as error:
            raise InputError(f"--store: {error}") from error
        self._scripts: dict[str, Any] = {}
        self._checks, self._checked, self._require_durable = checks, False, require_durable

    @contextmanager
    def client(self) -> Iterator[Any]:
        try:
            if not self._checked:
                self._check()
            yield self._redis
        except redis.RedisError as error:
            self.start_again()
            remedy = "; give its password in --store" if isinstance(error, redis.AuthenticationError) else ""
            raise StoreError(f"cannot use the Redis store: {error}{remedy}") from error

    def run(self, script: str, *arguments: object) -> Any:
        try:
            return self._run(script, arguments)
        except StoreError as error:
            if not isinstance(error.__cause__, redis.ReadOnlyError):
                raise
        # A replica wrote nothing, so this retry is safe. After a failover, it reaches the new primary.
        return self._run(script, arguments)

    def start_again(self) -> None:
        """A connection stays with the Redis that it first reached, even once that has become a replica."""
        self._checked = False
        self._redis.connection_pool.disconnect(inuse_connections=False)

    def close(self) -> None:
        self._redis.close()

    def _run(self, script: str, arguments: tuple[object, ...]) -> Any:
        with self.client() as client:
            if script not in self._scripts:
                self._scripts[script] = client.register_script(script)
            # Some managed servers refuse a script that declares no key.
            return self._scripts[script](keys=[STORED_FORMAT], args=arguments)

    def _check(self) -> None:
        if self._require_durable:
            _require_durable(self._redis)
        if self._checks:
            require_format(stored := int(self._redis.get(STORED_FORMAT) or FORMAT))
            if stored < FORMAT:
                upgrade(self._redis)
        self._checked = True


def lossy_settings(info: dict[str, Any]) -> list[str]:
    """What to change, from INFO, which a managed Redis answers even where it forbids CONFIG."""
    remedies = []
    if not info.get("aof_enabled"):
        remedies.append("it has no append-only file: set `appendonly yes` and `appendfsync always`")
    # The volatile policies evict only keys that expire, and no acknowledged write is in one.
    if (policy := str(info.get("maxmemory_policy"))).startswith("allkeys"):
        remedies.append(f"it evicts keys ({policy}): set `maxmemory-policy noeviction`")
    return remedies


def _require_durable(client: Any) -> None:
    try:
        remedies = lossy_settings(client.info())
    except redis.ResponseError:
        remedies = ["it does not answer INFO, which would show its settings: allow that command"]
    if remedies:
        raise LossyStore(
            f"that Redis may lose acknowledged writes, as {', and '.join(remedies)}; "
            "or accept the risk with --allow-lossy-store"
        )

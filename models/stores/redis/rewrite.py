"""Asking Redis to rewrite its files after an erasure. Until it does, they still hold the user's id."""

import logging
import time
from typing import Any

import redis

from ...errors import StoreError
from ..checkpoints import Checkpoints
from ..rewrites import REWRITE_BEGUN, REWRITE_TRIED, REWRITTEN_TO, is_due
from .keys import ERASED_USERS, LAST_ERASURE, SETTINGS

_RUNNING = "aof_rewrite_in_progress", "aof_rewrite_scheduled", "rdb_bgsave_in_progress"
_log = logging.getLogger(__name__)


class Rewrites:
    """Redis rewrites in the background, so each call takes one step."""

    def __init__(self, checkpoints: Checkpoints) -> None:
        self._checkpoints, self._warned = checkpoints, False

    def step(self, client: Any) -> None:
        settings, erasure = client.pipeline().hgetall(SETTINGS).get(LAST_ERASURE).execute()
        if int(erasure or 0) <= int(settings.get(REWRITTEN_TO, 0)):
            return
        try:
            info = client.info()
            if any(map(info.get, _RUNNING)):
                return
            if begun := settings.get(REWRITE_BEGUN):
                _finish(client, begun, info)
            elif is_due(_oldest_pending(client, settings), info["used_memory"], settings):
                self._checkpoints.drop_erased()
                _begin(client, erasure, info)
        except redis.ResponseError as error:
            if isinstance(error, redis.ReadOnlyError):
                raise
            if not self._warned and "in progress" not in str(error):  # or else another server came first
                self._warned = True
                _log.warning(
                    "Erased users stay in Redis's files, as it refuses to rewrite them (%s). "
                    "Allow BGREWRITEAOF and BGSAVE, or have its operator run them",
                    error,
                )


def _oldest_pending(client: Any, settings: dict[str, str]) -> float:
    """The time of the first erasure since the last try; 0 if that try is to be repeated."""
    since = settings.get(REWRITE_TRIED, "-inf")
    found = client.zrangebyscore(ERASED_USERS, since, "+inf", 0, 1, withscores=True)
    return found[0][1] if found else 0.0


def _begin(client: Any, erasure: str, info: dict[str, Any]) -> None:
    client.hset(SETTINGS, REWRITE_TRIED, repr(time.time()))
    commands = client.pipeline(transaction=False).bgsave(schedule=False)
    if info["aof_enabled"]:
        commands.bgrewriteaof()  # Redis starts it when the snapshot is done
    commands.execute()
    client.hset(SETTINGS, REWRITE_BEGUN, f"{erasure} {info['run_id']}")


def _finish(client: Any, begun: str, info: dict[str, Any]) -> None:
    erasure, run_id = begun.split()
    if not client.hdel(SETTINGS, REWRITE_BEGUN):
        return  # another server came first
    if run_id != info["run_id"]:
        return  # Redis restarted meanwhile, so it is asked again
    if "err" in (info["aof_last_bgrewrite_status"], info["rdb_last_bgsave_status"]):
        raise StoreError("Redis failed to rewrite its files, which still hold erased users; see its log")
    client.hset(SETTINGS, REWRITTEN_TO, erasure)
    _log.info("Erased users are gone from the store's files")

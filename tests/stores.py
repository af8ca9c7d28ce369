"""A look inside either store, for tests."""

import sqlite3
from contextlib import closing, contextmanager

import redis

from jagrank.models.stores import open_store
from jagrank.models.stores.pins import Pins


@contextmanager
def pins_of(folder, location=None, channel=None):
    with closing(open_store(location, folder)) as store:
        yield Pins(store, folder, channel)


def contents(location):
    """All that the store holds, as text."""
    if not location.startswith("redis"):
        with closing(sqlite3.connect(location)) as database:
            return "\n".join(database.iterdump())
    with redis.Redis.from_url(location) as client:
        read = {
            b"string": client.get,
            b"hash": client.hgetall,
            b"set": lambda key: sorted(client.smembers(key)),
            b"list": lambda key: client.lrange(key, 0, -1),
            b"zset": lambda key: client.zrange(key, 0, -1),
        }
        return repr({key: read[client.type(key)](key) for key in sorted(client.scan_iter())})

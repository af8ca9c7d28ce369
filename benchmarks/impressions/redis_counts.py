"""The LightGBM peer's counters in Redis: a hash of packed counters for each owner, read in one round trip."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np
import redis
import redis.asyncio

from .counters import RECENT_CLICKS, SUMS, TIMESCALES, co_click
from .features import Features, count_scope, row_amounts
from .workloads import Workload

# What `counters._add` does, atomically. Each row of ARGV[2] is an owner, a subject and the amounts.
_ADD = f"""
local now, channels = tonumber(ARGV[1]), tonumber(ARGV[3])
local layout = '<' .. string.rep('d', {SUMS} + {len(TIMESCALES)} * channels)
for _, row in ipairs(cjson.decode(ARGV[2])) do
  local key = 'counts:' .. row[1]
  local packed = redis.call('HGET', key, row[2]) or string.rep('\\0', struct.size(layout))
  local c = {{struct.unpack(layout, packed)}}
  for scale, seconds in ipairs({{{", ".join(map(str, TIMESCALES))}}}) do
    local kept = math.exp(math.min(c[2] - now, 0) / seconds)
    for channel = 1, channels do
      local at = {SUMS} + (scale - 1) * channels + channel
      c[at] = c[at] * kept + row[2 + channel]
    end
  end
  if c[1] == 0 then c[1] = now end
  if row[4] > 0 then c[3] = now end
  c[2] = math.max(c[2], now)
  redis.call('HSET', key, row[2], struct.pack(layout, unpack(c)))
end
redis.call('SET', 'newest', ARGV[1])
"""
# Joined in Redis, since the client is slow to pack and parse hundreds of small values.
_READ_COUNTERS = """
local found = redis.call('HMGET', KEYS[1], unpack(cjson.decode(ARGV[1])))
local empty = string.rep('\\0', ARGV[2])
for at = 1, #found do found[at] = found[at] or empty end
return table.concat(found)
"""
_READ_CO_CLICKS = """
local found = {}
for at, item in ipairs(redis.call('LRANGE', KEYS[1], 0, -1)) do
  found[at] = redis.call('GET', 'co:' .. item) or ''
end
return found
"""


class RedisCounts:
    """`ids` are the numbers of one user, some items and one context."""

    def __init__(self, features: Features, port: int) -> None:
        self.redis, self._features = redis.asyncio.Redis(host="127.0.0.1", port=port), features
        self._width = SUMS + len(TIMESCALES) * len(features.priors)

    async def read(self, ids: Sequence[np.ndarray]) -> tuple[float, list[np.ndarray], np.ndarray]:
        """The newest moment, and the counters and co-clicks that `Features.table` takes."""
        pipe, places = self.redis.pipeline(transaction=False), []
        pipe.get("newest").eval(_READ_CO_CLICKS, 1, f"recent:{ids[0][0]}")
        for owners, subjects, _ in self._features.scopes(*ids):
            distinct, place = np.unique(subjects, return_inverse=True)
            pipe.eval(_READ_COUNTERS, 1, f"counts:{owners[0]}", str(distinct.tolist()), 8 * self._width)
            places.append(place)
        newest, others, *packed = await pipe.execute()
        size = 8 * (1 + len(self._features.items))
        pairs = np.frombuffer(b"".join(other.ljust(size, b"\0") for other in others), ">u4")
        counters = [
            np.frombuffer(x).reshape(-1, self._width)[at] for x, at in zip(packed, places, strict=True)
        ]
        return float(newest), counters, pairs.reshape(-1, size // 8, 2)[:, ids[1]].sum(0)

    async def add(self, ids: Sequence[np.ndarray], now: float, amounts: np.ndarray) -> None:
        """`amounts` [items, channels] are those of a slate's shows, or of one click."""
        recent, items, clicked = f"recent:{ids[0][0]}", ids[1].tolist(), int(amounts[0, 1])
        rows = [
            [int(owners[0]), subject, *amount]
            for owners, subjects, _ in self._features.scopes(*ids)
            for own, amount in zip(cycle(subjects.tolist()), amounts.tolist())
            for subject in own
        ]
        pipe = self.redis.pipeline(transaction=False).eval(_ADD, 0, now, str(rows), amounts.shape[1])
        increments = [word for item in items for word in ("INCRBY", "u32", f"#{2 * item + clicked}", 1)]
        for other in await self.redis.lrange(recent, 0, -1):
            pipe.execute_command("BITFIELD", b"co:" + other, *increments)
        if clicked:
            pipe.lpush(recent, *items).ltrim(recent, 0, RECENT_CLICKS - 1)
        await pipe.execute()


def fill(port: int, work: Workload, features: Features) -> None:
    """Leaves in Redis the counts of the earlier part, and nothing else."""
    rows, amounts = work.rows[: work.cut], row_amounts(work)[: work.cut]
    ids, times = features.ids(rows), rows.time.to_numpy()
    with redis.Redis(host="127.0.0.1", port=port) as client:
        pipe = client.pipeline(transaction=False).flushdb().set("newest", float(times[-1]))
        for scope in features.scopes(*ids):
            _, counters, names = count_scope(scope, times, amounts)
            for (owner, subject), counter in zip(names.tolist(), counters, strict=True):
                pipe.hset(f"counts:{owner}", subject, counter.tobytes())
        _, pairs, recent = co_click(*ids[:2], times, amounts[:, 1].astype(int))
        dense = np.zeros((1 + len(features.items),) * 2 + (2,), ">u4")
        for at, total in pairs.items():
            dense[at] = total
        pipe.mset({f"co:{item}": sums.tobytes() for item, sums in enumerate(dense)})
        for user in np.flatnonzero(recent[:, 0] >= 0):
            pipe.rpush(f"recent:{user}", *recent[user][recent[user] >= 0].tolist())
        pipe.execute()

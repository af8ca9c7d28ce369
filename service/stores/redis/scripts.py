"""The Redis store's keys, and the Lua that changes them. A script runs whole, with nothing in between.

Under `jagrank:`, with SLATE for a user and an impression id together:

    events:USER        sorted set by time: an arrival number, which orders ties, then the event's JSON
    ids:USER           set: the ids of those events
    impressions:USER   hash by id: lines for the arrival number, moment, items, context and model version
    shown              sorted set by time: an arrival number, then SLATE
    labels:SLATE       set: [item, action]
    awaited            sorted set by first arrival: each SLATE that has labels, but has not come
    awaited:USER       set: the same, as the user's impression ids
    feed               sorted set by position: "position arrived key fact". A stream could not be edited
    fed:KEY            list: the positions of a user's facts, so that an erasure finds them
    erased             sorted set by time: user keys
    counts             hash by name: "token position chunks feed_position arrival"
    counts:TOKEN       list: a checkpoint's chunks. It is draft:TOKEN, which expires, until it is whole
    arrivals, position, last-erasure, format, pin, pin:CHANNEL

Lua's numbers are doubles, and print with 14 digits, so keys and moments pass through as text.
"""

from ....models.feed import ANONYMOUS
from ..checkpoints import KEPT_NAMES
from ..records import LABELLED, SHOWN
from ..store import FORMAT, MAX_EVENTS

EVENTS, SHOWN_SLATES, ERASED_USERS = "jagrank:events:", "jagrank:shown", "jagrank:erased"
FEED, POSITION = "jagrank:feed", "jagrank:position"
COUNTS, CHUNKS, DRAFT = "jagrank:counts", "jagrank:counts:", "jagrank:draft:"
PREFIX, STORED_FORMAT = "jagrank:", "jagrank:format"
IDS, IMPRESSIONS, LABELS = "jagrank:ids:", "jagrank:impressions:", "jagrank:labels:"
AWAITED, FED = "jagrank:awaited", "jagrank:fed:"
ARRIVALS, LAST_ERASURE = "jagrank:arrivals", "jagrank:last-erasure"
ARRIVAL_DIGITS = 16

_SHARED = rf"""
local call = redis.call
local EVENTS, IDS, IMPRESSIONS, LABELS = '{EVENTS}', '{IDS}', '{IMPRESSIONS}', '{LABELS}'
local SHOWN, AWAITED, AWAITED_BY = '{SHOWN_SLATES}', '{AWAITED}', '{AWAITED}:'
local FEED, POSITION, FED = '{FEED}', '{POSITION}', '{FED}'
local LAST_ERASURE, ANONYMOUS, DIGITS = '{LAST_ERASURE}', '{ANONYMOUS}', {ARRIVAL_DIGITS}

-- Every write starts here. Returns the number before the `count` that are now the caller's.
local function take_arrivals(count)
    call('SETNX', '{STORED_FORMAT}', {FORMAT})
    return call('INCRBY', '{ARRIVALS}', count) - count
end
local function padded(arrival) return string.format('%0{ARRIVAL_DIGITS}d', arrival) end

local function slate_of(user, id) return #user .. ':' .. user .. id end
local function user_and_id(slate)
    local length, rest = slate:match('^(%d+):(.*)$')
    return rest:sub(1, length), rest:sub(length + 1)
end

local function add_fact(now, key, fact)
    local position = string.format('%d', call('INCR', POSITION))
    call('ZADD', FEED, position, position .. ' ' .. now .. ' ' .. key .. ' ' .. fact)
    if key ~= ANONYMOUS then call('RPUSH', FED .. key, position) end
    return position
end
local function entry_parts(entry) return entry:match('^(%d+) (%S+) (%d+) (.*)$') end
local function fact_text(kind, moment, subject, context)
    return '[' .. kind .. ',' .. moment .. ',' .. subject .. ',' .. context .. ']'
end

local function add_labelled(now, key, record, label)
    local moment, items, context = record:match('^%d+\n([^\n]*)\n([^\n]*)\n([^\n]*)')
    local wanted = cjson.decode(label)[1]
    for _, item in ipairs(cjson.decode(items)) do
        if item == wanted then return add_fact(now, key, fact_text({LABELLED}, moment, label, context)) end
    end
end
local function stop_waiting(user, id)
    call('SREM', AWAITED_BY .. user, id)
    return call('ZREM', AWAITED, slate_of(user, id)) == 1
end
local function forget_slate(user, id)
    local slate, record = slate_of(user, id), call('HGET', IMPRESSIONS .. user, id)
    if record then
        call('ZREM', SHOWN, record:sub(1, DIGITS) .. slate)
        call('HDEL', IMPRESSIONS .. user, id)
    else
        stop_waiting(user, id)
    end
    call('DEL', LABELS .. slate)
end
"""

# Format 2 only adds keys, and a last field that an event may lack.
UPGRADE = f"if redis.call('GET', '{STORED_FORMAT}') == '1' then redis.call('SET', '{STORED_FORMAT}', 2) end"

# The time, then for each event: user, time, JSON, id, and a JSON list of more, if it is a label or counted.
APPEND = f"""{_SHARED}
local now, count, added, users = ARGV[1], (#ARGV - 1) / 5, 0, {{}}
local arrival = take_arrivals(count)

local function set_label(user, key, id, label)
    local slate, record = slate_of(user, id), call('HGET', IMPRESSIONS .. user, id)
    call('SADD', LABELS .. slate, label)
    if record then return add_labelled(now, key, record, label) end
    call('ZADD', AWAITED, 'NX', now, slate)
    call('SADD', AWAITED_BY .. user, id)
end

for n = 1, count do
    local user, time, event, id, more = unpack(ARGV, 5 * n - 3, 5 * n + 1)
    local key, text, impression
    if more ~= '' then key, text, impression = unpack(cjson.decode(more)) end
    local repeated = impression and call('SISMEMBER', LABELS .. slate_of(user, impression), text) == 1
    if not repeated and (id == '' or call('SADD', IDS .. user, id) == 1) then
        added, users[user] = added + call('ZADD', EVENTS .. user, time, padded(arrival + n) .. event), true
        if impression then set_label(user, key, impression, text) elseif key then add_fact(now, key, text) end
    end
end
for user in pairs(users) do
    for _ = {MAX_EVENTS + 1}, call('ZCARD', EVENTS .. user) do
        local id = cjson.decode(call('ZPOPMIN', EVENTS .. user)[1]:sub(DIGITS + 1))[4]
        if id ~= cjson.null then call('SREM', IDS .. user, id) end
    end
end
return added
"""

# The time, the seconds to keep, the most to remove, then for each impression:
# user, key, id, moment, items, context, model version.
ADD_IMPRESSIONS = rf"""{_SHARED}
local now, keep, limit, count, added = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3]), (#ARGV - 3) / 7, 0
local arrival = take_arrivals(count)
local newest = tonumber(call('ZRANGE', SHOWN, -1, -1, 'WITHSCORES')[2] or -math.huge)
for n = 1, count do newest = math.max(newest, tonumber(ARGV[7 * n])) end
local horizon, arrived_by = newest - keep, tonumber(now) - keep

for n = 1, count do
    local user, key, id, moment, items, context, version = unpack(ARGV, 7 * n - 3, 7 * n + 3)
    local record = table.concat({{padded(arrival + n), moment, items, context, version}}, '\n')
    if tonumber(moment) >= horizon and call('HSETNX', IMPRESSIONS .. user, id, record) == 1 then
        local slate = slate_of(user, id)
        added = added + call('ZADD', SHOWN, moment, padded(arrival + n) .. slate)
        add_fact(now, key, fact_text({SHOWN}, moment, items, context))
        if stop_waiting(user, id) then
            for _, label in ipairs(call('SMEMBERS', LABELS .. slate)) do
                add_labelled(now, key, record, label)
            end
        end
    end
end

local function before(set, score)
    return ipairs(call('ZRANGEBYSCORE', set, '-inf', string.format('(%.17g', score), 'LIMIT', 0, limit))
end
for _, member in before(SHOWN, horizon) do forget_slate(user_and_id(member:sub(DIGITS + 1))) end
for _, slate in before(AWAITED, arrived_by) do forget_slate(user_and_id(slate)) end
-- Only from the front, so that servers whose clocks differ make no gap.
for _ = 1, limit do
    local _, arrived, key = entry_parts(call('ZRANGE', FEED, 0, 0)[1] or '')
    if not arrived or tonumber(arrived) >= arrived_by then break end
    call('ZPOPMIN', FEED)
    call('LPOP', FED .. key)
end
return added
"""

# The moment and arrival number after which the page starts, and its size.
IMPRESSIONS_PAGE = f"""{_SHARED}
-- The last one read may be gone by now, so search for its place among those of the same moment.
local low, high = call('ZCOUNT', SHOWN, '-inf', '(' .. ARGV[1]), call('ZCOUNT', SHOWN, '-inf', ARGV[1])
while low < high do
    local middle = math.floor((low + high) / 2)
    local arrival = call('ZRANGE', SHOWN, middle, middle)[1]:sub(1, DIGITS)
    if tonumber(arrival) <= tonumber(ARGV[2]) then low = middle + 1 else high = middle end
end
local page = {{}}
for n, member in ipairs(call('ZRANGE', SHOWN, low, low + ARGV[3] - 1)) do
    local slate = member:sub(DIGITS + 1)
    local user, id = user_and_id(slate)
    page[n] = {{id, user, call('HGET', IMPRESSIONS .. user, id), call('SMEMBERS', LABELS .. slate)}}
end
return page
"""

# Users. For each, their events, and their slates as: id, record, labels, and since when it is awaited.
READ_USERS = f"""{_SHARED}
local found = {{}}
for n, user in ipairs(ARGV) do
    local slates = {{}}
    for _, ids in ipairs({{call('HKEYS', IMPRESSIONS .. user), call('SMEMBERS', AWAITED_BY .. user)}}) do
        for _, id in ipairs(ids) do
            local slate, record = slate_of(user, id), call('HGET', IMPRESSIONS .. user, id)
            local labels, since = call('SMEMBERS', LABELS .. slate), call('ZSCORE', AWAITED, slate)
            slates[#slates + 1] = {{id, record or '', labels, since or ''}}
        end
    end
    found[n] = {{call('ZRANGE', EVENTS .. user, 0, -1), slates}}
end
return found
"""

# The user, and how many events are the newest. Gives the older ones, and those, each as lines of one text.
SPLIT_HISTORY = rf"""
local key = '{EVENTS}' .. ARGV[1]
local older, newest = redis.call('ZRANGE', key, 0, -ARGV[2] - 1), redis.call('ZRANGE', key, -ARGV[2], -1)
return {{table.concat(older, '\n'), table.concat(newest, '\n')}}
"""

# The time, the user, their key, and the fact of their erasure.
ERASE = f"""{_SHARED}
local now, user, key, erasure = unpack(ARGV)
local events = call('ZCARD', EVENTS .. user)
call('DEL', EVENTS .. user, IDS .. user)  -- the first write, as Redis allows this one when it is full
take_arrivals(0)
for _, id in ipairs(call('HKEYS', IMPRESSIONS .. user)) do forget_slate(user, id) end
for _, id in ipairs(call('SMEMBERS', AWAITED_BY .. user)) do forget_slate(user, id) end
for _, position in ipairs(call('LRANGE', FED .. key, 0, -1)) do
    local entry = call('ZRANGEBYSCORE', FEED, position, position)[1]
    local _, arrived, _, fact = entry_parts(entry)
    call('ZREM', FEED, entry)
    call('ZADD', FEED, position, table.concat({{position, arrived, ANONYMOUS, fact}}, ' '))
end
call('DEL', FED .. key)
call('SET', LAST_ERASURE, add_fact(now, ANONYMOUS, erasure))
call('ZADD', '{ERASED_USERS}', now, key)
return events
"""

# The name, the draft's token, the position, and the number of chunks.
PUBLISH = f"""{_SHARED}
local name, token, position, count = unpack(ARGV)
if call('LLEN', '{DRAFT}' .. token) ~= tonumber(count) then return 0 end
local saved = {{token, position, count, call('GET', POSITION) or 0, padded(take_arrivals(1) + 1)}}

local function drop(other)
    call('UNLINK', '{CHUNKS}' .. call('HGET', '{COUNTS}', other):match('%S+'))
    call('HDEL', '{COUNTS}', other)
end
local last_erasure, others = tonumber(call('GET', LAST_ERASURE) or -math.huge), {{}}
for _, other in ipairs(call('HKEYS', '{COUNTS}')) do
    local covered, feed_position, arrival = call('HGET', '{COUNTS}', other):match('(%S+) %S+ (%S+) (%S+)$')
    if other == name or math.min(covered, feed_position) < last_erasure then
        drop(other)
    else
        others[#others + 1] = {{name = other, arrival = tonumber(arrival)}}
    end
end
table.sort(others, function(a, b) return a.arrival > b.arrival end)
for n = {KEPT_NAMES}, #others do drop(others[n].name) end

call('RENAME', '{DRAFT}' .. token, '{CHUNKS}' .. token)
call('PERSIST', '{CHUNKS}' .. token)
call('HSET', '{COUNTS}', name, table.concat(saved, ' '))
return 1
"""

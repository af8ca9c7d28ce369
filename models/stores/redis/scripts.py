"""The Lua that reads and changes the Redis store. A script runs whole, with nothing in between.

Lua's numbers are doubles, and print with 14 digits, so keys and moments pass through as text.
"""

from ...feed import ANONYMOUS, EVENTS_QUOTA, NO_USER, REPEATED, SHOWS_QUOTA
from ..checkpoints import KEPT_NAMES
from ..records import LABELLED, SHOWN
from ..store import EXPIRED_UNTIL, FORMAT, MAX_EVENTS, REMOVALS_PER_CALL, SPAN
from .keys import (
    ARRIVAL_DIGITS,
    ARRIVALS,
    ARRIVED,
    AWAITED,
    CHUNKS,
    COUNTS,
    DRAFT,
    ERASED_USERS,
    EVENTS,
    FED,
    FEED,
    IDS,
    IMPRESSIONS,
    ITEM_COUNT,
    ITEMS,
    LABELS,
    LAST_ERASURE,
    MERGED_INTO,
    MERGED_USERS,
    PLAIN_EVENTS,
    POSITION,
    REVISIONS,
    SETTINGS,
    SHOWN_SLATES,
    SPANS,
    STORED_FORMAT,
    USER,
    USER_REVISIONS,
)

SHARED = rf"""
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

local function is_erased(key, moment)
    local erased_at = call('ZSCORE', '{ERASED_USERS}', key)
    return erased_at and (moment == '-inf' or tonumber(moment) <= tonumber(erased_at))
end

local newest_in = {{}}  -- by span, of the facts that this call has added
local function note_span(position, fact)
    local span, moment = math.floor(position / {SPAN}), fact:match('^%[%d,([^,]+)')
    newest_in[span] = newest_in[span] or tonumber(call('ZSCORE', '{SPANS}', span) or -math.huge)
    if tonumber(moment) > newest_in[span] then
        newest_in[span] = tonumber(moment)
        call('ZADD', '{SPANS}', moment, span)
    end
end
local function add_fact(now, key, fact)
    local position = string.format('%d', call('INCR', POSITION))
    call('ZADD', FEED, position, position .. ' ' .. now .. ' ' .. key .. ' ' .. fact)
    if key ~= ANONYMOUS then call('RPUSH', FED .. key, position) end
    note_span(position, fact)
    return position
end
local function entry_parts(entry) return entry:match('^(%d+) (%S+) (%d+) (.*)$') end

local expired_until = tonumber(call('HGET', '{SETTINGS}', '{EXPIRED_UNTIL}') or -math.huge)
local function add_of_slate(now, key, kind, moment, subject, context)
    if tonumber(moment) > expired_until then
        add_fact(now, key, '[' .. kind .. ',' .. moment .. ',' .. subject .. ',' .. context .. ']')
    end
end
local function add_labelled(now, key, record, label)
    local moment, items, context = record:match('^%d+\n([^\n]*)\n([^\n]*)\n([^\n]*)')
    local wanted = cjson.decode(label)[1]
    for _, item in ipairs(cjson.decode(items)) do
        if item == wanted then return add_of_slate(now, key, {LABELLED}, moment, label, context) end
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
        call('ZREM', '{ARRIVED}', record:sub(1, DIGITS) .. slate)
        call('HDEL', IMPRESSIONS .. user, id)
    else
        stop_waiting(user, id)
    end
    call('DEL', LABELS .. slate)
end
local function version_in(record) return record:match('^%d+\n[^\n]*\n[^\n]*\n[^\n]*\n([^\n]*)') end

-- After a user's events or attributes have changed.
local function note_change(user)
    for _ = {MAX_EVENTS + 1}, call('ZCARD', EVENTS .. user) do
        local id = cjson.decode(call('ZPOPMIN', EVENTS .. user)[1]:sub(DIGITS + 1))[4]
        if id ~= cjson.null then call('SREM', IDS .. user, id) end
    end
    call('HSET', '{USER_REVISIONS}', user, take_arrivals(1) + 1)
end

local function newest_revision()
    return tonumber(call('ZRANGE', '{REVISIONS}', -1, -1, 'WITHSCORES')[2] or 0)
end
-- `swaps` is the JSON of a Swaps. It changes nothing, and returns false, if another write came between.
local function swap_items(swaps)
    local added, items = unpack(cjson.decode(swaps))
    for _, item in ipairs(items) do
        if (call('HGET', '{ITEMS}', item[1]) or '') ~= item[2] then return false end
    end
    if #items == 0 then return true end
    take_arrivals(0)
    call('INCRBY', '{ITEM_COUNT}', added)
    local revision = newest_revision()
    for n, item in ipairs(items) do
        call('HSET', '{ITEMS}', item[1], item[3])
        call('ZADD', '{REVISIONS}', revision + n, item[1])
    end
    return true
end
"""

# The swaps. Returns nothing if another write came between.
SWAP_ITEMS = f"{SHARED} return swap_items(ARGV[1]) and 1"

# The revision after which the page starts, and its size. One text is far quicker to read than many.
ITEMS_PAGE = f"""{SHARED}
local found = call('ZRANGEBYSCORE', '{REVISIONS}', '(' .. ARGV[1], '+inf', 'WITHSCORES', 'LIMIT', 0, ARGV[2])
local rows = {{}}
for n = 1, #found, 2 do
    local stored = call('HGET', '{ITEMS}', found[n])
    rows[#rows + 1] = '[' .. found[n + 1] .. ',' .. cjson.encode(found[n]) .. ',' .. stored:sub(2)
end
return {{newest_revision(), '[' .. table.concat(rows, ',') .. ']'}}
"""

# The swaps of items, the time, then for each event: user, key, time, JSON, id, and a JSON list of more, if it
# is a label or counted. Returns the place and the model version of each that was added; or nothing, if
# another write of those items came between.
APPEND = f"""{SHARED}
if not swap_items(ARGV[1]) then return false end
local now, count, added, users, plain = ARGV[2], (#ARGV - 2) / 6, {{}}, {{}}, false
local arrival = take_arrivals(count)

local function set_label(user, key, id, label)
    local slate, record = slate_of(user, id), call('HGET', IMPRESSIONS .. user, id)
    call('SADD', LABELS .. slate, label)
    if record then
        add_labelled(now, key, record, label)
        return version_in(record)
    end
    call('ZADD', AWAITED, 'NX', now, slate)
    call('SADD', AWAITED_BY .. user, id)
end

for n = 1, count do
    local user, key, time, event, id, more = unpack(ARGV, 6 * n - 3, 6 * n + 2)
    local text, impression
    if more ~= '' then text, impression = unpack(cjson.decode(more)) end
    local repeated = impression and call('SISMEMBER', LABELS .. slate_of(user, impression), text) == 1
    local has_history = user ~= '{NO_USER}'
    local is_new = not (repeated or is_erased(key, time))
    if is_new and (id == '' or not has_history or call('SADD', IDS .. user, id) == 1) then
        if has_history then
            users[user] = call('ZADD', EVENTS .. user, time, padded(arrival + n) .. event)
        end
        plain = plain or not impression
        if text and not impression then add_fact(now, key, text) end
        local version = impression and set_label(user, key, impression, text) or 'null'
        added[#added + 1] = '[' .. n - 1 .. ',' .. version .. ']'
    end
end
if plain then call('SET', '{PLAIN_EVENTS}', 1) end
for user in pairs(users) do note_change(user) end
return '[' .. table.concat(added, ',') .. ']'
"""

# The time, then for each impression: user, key, id, moment, items, context, and the record's last lines.
# Returns the places of those that were added.
ADD_IMPRESSIONS = rf"""{SHARED}
local now, count, added = ARGV[1], (#ARGV - 1) / 7, {{}}
local arrival = take_arrivals(count)
for n = 1, count do
    local user, key, id, moment, items, context, version = unpack(ARGV, 7 * n - 5, 7 * n + 1)
    local record = table.concat({{padded(arrival + n), moment, items, context, version}}, '\n')
    if not is_erased(key, moment) and call('HSETNX', IMPRESSIONS .. user, id, record) == 1 then
        local slate = slate_of(user, id)
        added[#added + 1] = n - 1
        call('ZADD', SHOWN, moment, padded(arrival + n) .. slate)
        call('ZADD', '{ARRIVED}', now, padded(arrival + n) .. slate)
        add_of_slate(now, key, {SHOWN}, moment, items, context)
        if stop_waiting(user, id) then
            for _, label in ipairs(call('SMEMBERS', LABELS .. slate)) do
                add_labelled(now, key, record, label)
            end
        end
    end
end
return added
"""

# Pairs of a user and an id. For each that is stored: id, user, record, labels, and the time of its arrival.
FIND_IMPRESSIONS = f"""{SHARED}
local found = {{}}
for n = 1, #ARGV, 2 do
    local user, id = ARGV[n], ARGV[n + 1]
    local slate, record = slate_of(user, id), call('HGET', IMPRESSIONS .. user, id)
    if record then
        local arrived = call('ZSCORE', '{ARRIVED}', record:sub(1, DIGITS) .. slate)
        found[#found + 1] = {{id, user, record, call('SMEMBERS', LABELS .. slate), arrived}}
    end
end
return found
"""

# For each label: the user, the impression's id, and its JSON.
RELABEL = f"""{SHARED}
for n = 1, #ARGV, 3 do
    local user, id, label = unpack(ARGV, n, n + 2)
    if call('HEXISTS', IMPRESSIONS .. user, id) == 1 then
        call('SADD', LABELS .. slate_of(user, id), label)
    end
end
"""

# The time before which data must have arrived to go. Returns how much went.
EXPIRE = f"""{SHARED}
local function oldest(set)
    return ipairs(call('ZRANGEBYSCORE', set, '-inf', '(' .. ARGV[1], 'LIMIT', 0, {REMOVALS_PER_CALL}))
end
local removed = 0
for _, member in oldest('{ARRIVED}') do
    local moment = call('ZSCORE', SHOWN, member)
    forget_slate(user_and_id(member:sub(DIGITS + 1)))  -- the first write, as a full Redis allows this one
    if tonumber(moment) > expired_until then
        expired_until = tonumber(moment)
        call('HSET', '{SETTINGS}', '{EXPIRED_UNTIL}', moment)
    end
    removed = removed + 1
end
for _, slate in oldest(AWAITED) do
    forget_slate(user_and_id(slate))
    removed = removed + 1
end
-- Only from the front, so that servers whose clocks differ make no gap.
for _ = 1, {REMOVALS_PER_CALL} do
    local position, arrived, key = entry_parts(call('ZRANGE', FEED, 0, 0)[1] or '')
    if not arrived or tonumber(arrived) >= tonumber(ARGV[1]) then break end
    call('ZPOPMIN', FEED)
    call('LPOP', FED .. key)
    if (position + 1) % {SPAN} == 0 then call('ZREM', '{SPANS}', math.floor(position / {SPAN})) end
    removed = removed + 1
end
return removed
"""

# Names and values. A full Redis allows the first write, so it can still be given a shorter retention.
CHANGE_SETTINGS = f"""{SHARED}
call('HDEL', '{SETTINGS}', ARGV[1])
take_arrivals(0)
call('HSET', '{SETTINGS}', unpack(ARGV))
"""

# The moment and arrival number after which the page starts, and its size.
IMPRESSIONS_PAGE = f"""{SHARED}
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

# Users. For each, their events, and their slates as: id, record, labels, and when it or its first label came.
READ_USERS = f"""{SHARED}
local found = {{}}
for n, user in ipairs(ARGV) do
    local slates = {{}}
    for _, ids in ipairs({{call('HKEYS', IMPRESSIONS .. user), call('SMEMBERS', AWAITED_BY .. user)}}) do
        for _, id in ipairs(ids) do
            local slate, record = slate_of(user, id), call('HGET', IMPRESSIONS .. user, id)
            local since = record and call('ZSCORE', '{ARRIVED}', record:sub(1, DIGITS) .. slate)
                or call('ZSCORE', AWAITED, slate)
            slates[#slates + 1] = {{id, record or '', call('SMEMBERS', LABELS .. slate), since or ''}}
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

# The time, and then for each user: the user, their key, and the fact of their erasure.
ERASE = f"""{SHARED}
local now, events = ARGV[1], 0
-- Without their user, nothing else would tell a counter which facts were past the quota.
local met
local function is_repeat(fact)
    local moment, subject, context = fact:match('^%[%d,([^,]+),(%[.*%]),(.*)%]$')
    local times, seconds = {SHOWS_QUOTA.times}, {SHOWS_QUOTA.seconds}
    if context == 'null' then times, seconds = {EVENTS_QUOTA.times}, {EVENTS_QUOTA.seconds} end
    local same = math.floor(moment / seconds) .. subject
    met[same] = (met[same] or 0) + 1
    return met[same] > times
end
local function make_anonymous(key)
    met = {{}}
    for _, position in ipairs(call('LRANGE', FED .. key, 0, -1)) do
        local entry = call('ZRANGEBYSCORE', FEED, position, position)[1]
        local _, arrived, _, fact = entry_parts(entry)
        local nobody = is_repeat(fact) and '{REPEATED}' or ANONYMOUS
        call('ZREM', FEED, entry)
        call('ZADD', FEED, position, table.concat({{position, arrived, nobody, fact}}, ' '))
    end
    call('DEL', FED .. key)
end

for n = 2, #ARGV, 3 do
    local user, key, erasure = unpack(ARGV, n, n + 2)
    events = events + call('ZCARD', EVENTS .. user)
    call('DEL', EVENTS .. user, IDS .. user, '{USER}' .. user)  -- the first write, which a full Redis allows
    take_arrivals(0)
    call('HDEL', '{USER_REVISIONS}', user)
    for _, target in ipairs(call('SMEMBERS', '{MERGED_INTO}' .. user)) do
        call('SREM', '{MERGED_USERS}' .. target, user)
    end
    call('DEL', '{MERGED_INTO}' .. user)
    for _, id in ipairs(call('HKEYS', IMPRESSIONS .. user)) do forget_slate(user, id) end
    for _, id in ipairs(call('SMEMBERS', AWAITED_BY .. user)) do forget_slate(user, id) end
    make_anonymous(key)
    call('SET', LAST_ERASURE, add_fact(now, ANONYMOUS, erasure))
    call('ZADD', '{ERASED_USERS}', now, key)
end
return events
"""

_CHECKPOINTS = f"""{SHARED}
local function drop(name)
    call('UNLINK', '{CHUNKS}' .. call('HGET', '{COUNTS}', name):match('%S+'))
    call('HDEL', '{COUNTS}', name)
end
-- Drops those that predate an erasure, and the one that is being replaced. Returns the others.
local function drop_erased(replaced)
    local last_erasure, others = tonumber(call('GET', LAST_ERASURE) or -math.huge), {{}}
    for _, name in ipairs(call('HKEYS', '{COUNTS}')) do
        local covered, feed_position, arrival = call('HGET', '{COUNTS}', name):match('(%S+) %S+ (%S+) (%S+)$')
        if name == replaced or math.min(covered, feed_position) < last_erasure then
            drop(name)
        else
            others[#others + 1] = {{name = name, arrival = tonumber(arrival)}}
        end
    end
    return others
end
"""
DROP_ERASED = f"{_CHECKPOINTS} drop_erased()"

# The name, the draft's token, the position, and the number of chunks.
PUBLISH = f"""{_CHECKPOINTS}
local name, token, position, count = unpack(ARGV)
if call('LLEN', '{DRAFT}' .. token) ~= tonumber(count) then return 0 end
local saved = {{token, position, count, call('GET', POSITION) or 0, padded(take_arrivals(1) + 1)}}

local others = drop_erased(name)
table.sort(others, function(a, b) return a.arrival > b.arrival end)
for n = {KEPT_NAMES}, #others do drop(others[n].name) end

call('RENAME', '{DRAFT}' .. token, '{CHUNKS}' .. token)
call('PERSIST', '{CHUNKS}' .. token)
call('HSET', '{COUNTS}', name, table.concat(saved, ' '))
return 1
"""

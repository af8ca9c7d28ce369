"""The Lua that changes one user's data. `keys` describes the layout."""

from ..records import RETRACTED
from .keys import ARRIVED, IMPRESSIONS, MERGED_INTO, MERGED_USERS, USER, USER_REVISIONS
from .scripts import SHARED

# For each attribute: the user, its name and its JSON.
DESCRIBE = f"""{SHARED}
for n = 1, #ARGV, 3 do
    local user, name, value = unpack(ARGV, n, n + 2)
    local own = '{USER}' .. user
    if value == 'null' then call('HDEL', own, name) else call('HSET', own, name, value) end
    note_change(user)
end
"""

# The user, and the oldest moment. Returns the JSON of each impression's items.
SHOWN_SINCE = rf"""
local pages = {{}}
for _, record in ipairs(redis.call('HVALS', '{IMPRESSIONS}' .. ARGV[1])) do
    local moment, items = record:match('^%d+\n([^\n]*)\n([^\n]*)')
    if tonumber(moment) >= tonumber(ARGV[2]) then pages[#pages + 1] = items end
end
return pages
"""

# The time, the user, their key, the event's member, its id, its label, its impression, and its moment.
DELETE_EVENT = rf"""{SHARED}
local now, user, key, member, id, label, impression, moment = unpack(ARGV)
if call('ZREM', EVENTS .. user, member) == 0 then return 0 end
call('SREM', IDS .. user, id)
call('SREM', LABELS .. slate_of(user, impression), label)
local record = call('HGET', IMPRESSIONS .. user, impression)
if record then moment = record:match('^%d+\n([^\n]*)') end
add_fact(now, key, '[{RETRACTED},' .. now .. ',' .. label .. ',' .. moment .. ']')
note_change(user)
return 1
"""

# The time, the source, the target, their key, the fact of the merge, and what ends an id that both use.
MERGE = rf"""{SHARED}
local now, source, target, key, fact, suffix = unpack(ARGV)
local function items_in(record) return record:match('^%d+\n[^\n]*\n([^\n]*)') end
local is_first = call('SADD', '{MERGED_USERS}' .. target, source) == 1
call('SADD', '{MERGED_INTO}' .. source, target)
if is_first or call('EXISTS', EVENTS .. source, IMPRESSIONS .. source, AWAITED_BY .. source) > 0 then
    add_fact(now, key, fact)
end

-- A label may have been sent under one of the two, and its impression under the other.
local function move_labels(id, new_id, record, were_counted)
    local own, theirs = LABELS .. slate_of(source, id), LABELS .. slate_of(target, new_id)
    if record and stop_waiting(target, new_id) then
        for _, label in ipairs(call('SDIFF', theirs, own)) do add_labelled(now, key, record, label) end
    end
    for _, label in ipairs(call('SMEMBERS', own)) do
        local is_new = call('SADD', theirs, label) == 1
        if is_new and record and not were_counted then add_labelled(now, key, record, label) end
    end
end
local renamed = {{}}
for _, id in ipairs(call('HKEYS', IMPRESSIONS .. source)) do
    local record, theirs = call('HGET', IMPRESSIONS .. source, id), call('HGET', IMPRESSIONS .. target, id)
    renamed[id] = theirs and items_in(theirs) ~= items_in(record) and id .. suffix
    local new_id, arrival = renamed[id] or id, record:sub(1, DIGITS)
    if call('HSETNX', IMPRESSIONS .. target, new_id, record) == 1 then
        for _, set in ipairs({{SHOWN, '{ARRIVED}'}}) do
            local score = call('ZSCORE', set, arrival .. slate_of(source, id))
            call('ZADD', set, score, arrival .. slate_of(target, new_id))
        end
    end
    move_labels(id, new_id, record, true)
    forget_slate(source, id)
end
for _, id in ipairs(call('SMEMBERS', AWAITED_BY .. source)) do
    local record = call('HGET', IMPRESSIONS .. target, id)
    move_labels(id, id, record, false)
    if not record then
        call('ZADD', AWAITED, 'NX', call('ZSCORE', AWAITED, slate_of(source, id)), slate_of(target, id))
        call('SADD', AWAITED_BY .. target, id)
    end
    forget_slate(source, id)
end

local null = cjson.null
local function sameness(event)  -- two events are one if they share its first part or its second
    local what = cjson.encode({{event[1], event[2]}})
    local is_label = (event[5] or null) ~= null and (event[6] or null) == null
    return event[4] ~= null and 'id' .. what .. event[4], is_label and 'label' .. what .. event[5]
end
local had, moved = {{}}, 0
for _, member in ipairs(call('ZRANGE', EVENTS .. target, 0, -1)) do
    local by_id, by_label = sameness(cjson.decode(member:sub(DIGITS + 1)))
    had[by_id or ''], had[by_label or ''] = true, true
end
local own = call('ZRANGE', EVENTS .. source, 0, -1, 'WITHSCORES')
for n = 1, #own, 2 do
    local member, event = own[n], cjson.decode(own[n]:sub(DIGITS + 1))
    local id, impression = event[4], event[5] or null
    event[5] = renamed[impression] or impression
    local by_id, by_label = sameness(event)
    if not (had[by_id] or had[by_label]) then
        if id ~= null and call('SADD', IDS .. target, id) == 0 then
            event[4] = id .. suffix
            call('SADD', IDS .. target, event[4])
        end
        if event[4] ~= id or event[5] ~= impression then
            for at, field in ipairs(event) do  -- Redis's own encoder would round a number
                event[at] = type(field) == 'number' and string.format('%.17g', field) or cjson.encode(field)
            end
            member = member:sub(1, DIGITS) .. '[' .. table.concat(event, ',') .. ']'
        end
        moved = moved + call('ZADD', EVENTS .. target, own[n + 1], member)
    end
end
local attributes = call('HGETALL', '{USER}' .. source)
for n = 1, #attributes, 2 do call('HSETNX', '{USER}' .. target, attributes[n], attributes[n + 1]) end
call('DEL', EVENTS .. source, IDS .. source, '{USER}' .. source)
call('HDEL', '{USER_REVISIONS}', source)
note_change(target)
return moved
"""

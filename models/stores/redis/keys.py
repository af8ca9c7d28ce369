"""The Redis store's keys.

Under `jagrank:`, with SLATE for a user and an impression id together:

    events:USER        sorted set by time: an arrival number, which orders ties, then the event's JSON
    ids:USER           set: the ids of those events
    impressions:USER   hash by id: lines for the arrival number, moment, items, context, model version and
                       any details
    user:USER          hash by name: the JSON of each attribute
    revisions          hash by user: the arrival number of their last change
    merged:USER        set: the users who were merged into this one
    merged-into:USER   set: the reverse
    shown              sorted set by time: an arrival number, then SLATE
    arrived            sorted set by the time of arrival: the same members
    labels:SLATE       set: [item, action], with any amount and its token
    awaited            sorted set by first arrival: each SLATE that has labels, but has not come
    awaited:USER       set: the same, as the user's impression ids
    feed               sorted set by position: "position arrived key fact". A stream could not be edited
    spans              sorted set by the newest moment in each: the numbers of the feed's spans
    fed:KEY            list: the positions of a user's facts, so that an erasure finds them
    erased             sorted set by time: user keys
    items              hash by id: the JSON of a StoredItem
    item-revisions     sorted set of ids, by the number of each one's last change
    item-count         of those that have a record
    counts             hash by name: "token position chunks feed_position arrival"
    counts:TOKEN       list: a checkpoint's chunks. It is draft:TOKEN, which expires, until it is whole
    settings           hash by name
    plain-events       present once there has been an event that names no impression
    arrivals, position, last-erasure, format
"""

EVENTS, SHOWN_SLATES, ERASED_USERS = "jagrank:events:", "jagrank:shown", "jagrank:erased"
FEED, POSITION = "jagrank:feed", "jagrank:position"
COUNTS, CHUNKS, DRAFT = "jagrank:counts", "jagrank:counts:", "jagrank:draft:"
PREFIX, STORED_FORMAT = "jagrank:", "jagrank:format"
IDS, IMPRESSIONS, LABELS = "jagrank:ids:", "jagrank:impressions:", "jagrank:labels:"
AWAITED, FED = "jagrank:awaited", "jagrank:fed:"
ARRIVALS, LAST_ERASURE = "jagrank:arrivals", "jagrank:last-erasure"
ARRIVED, SPANS, SETTINGS = "jagrank:arrived", "jagrank:spans", "jagrank:settings"
ITEMS, REVISIONS, ITEM_COUNT = "jagrank:items", "jagrank:item-revisions", "jagrank:item-count"
PLAIN_EVENTS = "jagrank:plain-events"
USER, USER_REVISIONS = "jagrank:user:", "jagrank:revisions"
MERGED_USERS, MERGED_INTO = "jagrank:merged:", "jagrank:merged-into:"
ARRIVAL_DIGITS = 16

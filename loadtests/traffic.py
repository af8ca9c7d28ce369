"""Rank requests that replay real or simulated histories. Nothing here imports torch."""

import random
from collections.abc import Sequence
from typing import Any

from jagrank.models.logs.event_log import EventLog
from jagrank.models.logs.options import LogOptions
from jagrank.models.logs.reader import read_log
from jagrank.service.commands.shop import ITEMS, shoppers

Body = dict[str, Any]
History = list[dict[str, Any]]

TOP_K = 10
_USERS = 1_000
_NEWEST_EVENTS = 1_024


def rank_requests(log: str | None, candidates: int, options: LogOptions | None = None) -> list[Body]:
    """One for each of a sample of users, the same in every run. No candidates means the whole catalogue."""
    chance = random.Random(0)
    histories, catalogue = _logged(read_log(log, options), chance) if log else _simulated()
    bodies: list[Body] = [{"history": history, "top_k": TOP_K} for history in histories]
    if candidates:
        for body in bodies:
            body["candidates"] = chance.sample(catalogue, min(candidates, len(catalogue)))
    return bodies


def fault_in(reply: Body, request: Body) -> str | None:
    """What is wrong with this reply, if anything."""
    items, scores = [entry["item"] for entry in reply["items"]], [entry["score"] for entry in reply["items"]]
    known = [score for score in scores if score is not None]
    if scores[: len(known)] != sorted(known, reverse=True):
        return "the items are not best first"
    if len(set(items)) != len(items):
        return "an item comes twice"
    if sum(reply["history"].values()) != len(request["history"]):
        return "the history's events do not add up"
    if "candidates" in request:
        if not set(items) <= set(request["candidates"]):
            return "an item was not a candidate"
        if len(items) != min(TOP_K, len(request["candidates"])):
            return "the number of items is wrong"
        if not known and not reply["history"]["used"]:
            return "the model knows none of these items; name its log with --log"
    return None


def _simulated() -> tuple[list[History], Sequence[str]]:
    histories = [
        [{"item": item, "action": action, "timestamp": moment} for item, action, moment in events]
        for events in shoppers(_USERS, seed=1)  # not those that the demo trains on
    ]
    return histories, [item for item, *_ in ITEMS]


def _logged(log: EventLog, chance: random.Random) -> tuple[list[History], Sequence[str]]:
    def event(index: int) -> dict[str, Any]:
        fields: dict[str, Any] = {"item": log.item_ids[log.items[index]]}
        if action := log.actions[index]:
            fields["action"] = log.action_names[action - 1]
        if log.timed:
            fields["timestamp"] = float(log.moments[index])
        return fields

    users = chance.sample(range(len(log.user_ids)), min(_USERS, len(log.user_ids)))
    spans = (range(log.offsets[user], log.offsets[user + 1]) for user in users)
    return [list(map(event, span[-_NEWEST_EVENTS:])) for span in spans], log.item_ids

"""How a time may be spelled, in a log and in a request alike."""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from .events import MILLISECONDS_FROM

UNITS = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
DAY_AND_CLOCK = (
    r"(?i)^(.+?)(?:[T\s,]+(\d\d?):(\d\d)(?::(\d\d(?:[.,]\d+)?))?\s*(?:([ap])\.?m\.?)?"
    r"\s*(?:Z|UTC|GMT)?\s*(?:([+-])(\d\d):?(\d\d)?)?(?:\s*UTC)?)?$"
)
_PLAIN_DAYS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y", "%Y %b %d")
DAY_FIRST, MONTH_FIRST = (*_PLAIN_DAYS, "%d %m %Y", "%d %m %y"), (*_PLAIN_DAYS, "%m %d %Y", "%m %d %y")
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b", re.IGNORECASE)
_NUMBER = re.compile(r"(?!\d{8}$)[-+]?(\d+([.,]\d*)?|\.\d+)([eE][-+]?\d+)?")  # eight digits are a date
_LONGEST = 64  # characters


def unit_of(number: Any) -> float:
    """What to divide a Unix time by to get seconds. NaN if it is too large for any unit."""
    return next((unit for unit in UNITS.values() if abs(number) < unit * MILLISECONDS_FROM), math.nan)


@lru_cache(1 << 14)
def midnight(day: str, patterns: tuple[str, ...]) -> float:
    """Unix seconds, or NaN if no pattern fits."""
    words = " ".join(re.findall(r"[^\W_]+", _WEEKDAY.sub("", day)))
    for pattern in patterns:
        with suppress(ValueError):
            return datetime.strptime(words, pattern).replace(tzinfo=UTC).timestamp()
    return math.nan


def readings(text: str) -> set[float]:
    """The Unix seconds that a lone time may mean: none if it is no time, and two for 01/02/2026."""
    if len(text := text.strip()) > _LONGEST:
        return set()
    if _NUMBER.fullmatch(text):
        number = float(text.replace(",", "."))
        return set(filter(math.isfinite, [number / unit_of(number)]))
    with suppress(ValueError):
        moment = datetime.fromisoformat(text)
        return {moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()}
    return set(filter(math.isfinite, (spelled_time(text, patterns) for patterns in (DAY_FIRST, MONTH_FIRST))))


def spelled_time(text: str, patterns: tuple[str, ...]) -> float:
    """Unix seconds of a day in one of the patterns, with any clock time. NaN if it is none."""
    if len(text) > _LONGEST or not (parts := re.match(DAY_AND_CLOCK, text)):
        return math.nan
    day, *clock = parts.groups("")
    return midnight(day, patterns) + _since_midnight(*clock)


def _since_midnight(h: str, m: str, s: str, half: str, sign: str, zone_h: str, zone_m: str) -> float:
    hours, minutes, seconds = int(h or 0), int(m or 0), float(s.replace(",", ".") or 0)
    if hours > 23 or minutes > 59 or seconds >= 61:
        return math.nan
    hours = hours % 12 + 12 * (half.lower() == "p") if half else hours
    zone = (3600 * int(zone_h or 0) + 60 * int(zone_m or 0)) * (-1 if sign == "-" else 1)
    return 3600 * hours + 60 * minutes + seconds - zone

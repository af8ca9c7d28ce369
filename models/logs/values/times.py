"""A column of times, however it is spelled, as Unix seconds."""

import heapq
import math
import re
import zlib
from collections.abc import Callable, Sequence, Set

import numpy as np

from ...errors import InputError
from ...events import MILLISECONDS_FROM
from ...times import DAY_AND_CLOCK, DAY_FIRST, MONTH_FIRST, UNITS, midnight, readings, spelled_time, unit_of
from ..columns import without_times
from ..database import Database, literal
from ..options import LogOptions

_DAY, _DECADES = 86_400, 20 * 365 * 86_400
_SPREADSHEET_EPOCH = 25_569  # 1970 in days from 1900
_PLAINLY_SECONDS = 1e8  # a smaller number may be a spreadsheet's day, or 20260131

_COMPACT = (6, "%y%m%d"), (8, "%y%m%d%H"), (10, "%Y%m%d%H"), (12, "%y%m%d%H%M%S")  # if every row fits
_DATE = re.compile(r"\d{4}.*[-/. ]|[-/. ]\d{4}|\d/\d\d?/\d|\d-[A-Za-z]{3}-\d")  # and not a version, as 1.2.10

Blame = Callable[[int, str], InputError]  # from an event's number and what is wrong with its time


def read_times(
    database: Database, options: LogOptions, place: Callable[[int], str], exact: bool
) -> np.ndarray:
    """Seconds for each row of the view `events`, from its column `time`. Only `exact` ones may be NaN."""
    time_format = options.time_format

    def blame(row: int, problem: str) -> InputError:
        (text,) = database.values(f"SELECT time FROM events LIMIT 1 OFFSET {row}")
        if text is None:
            return InputError(f"{place(row)} has no time; mend it{without_times(options)}")
        return InputError(f"{place(row)}: the time {text[:60]!r} {problem}")

    if exact:
        seconds = _floats(database, "time::DOUBLE")
        if options.impressions and np.isnan(seconds).any():
            raise blame(int(np.isnan(seconds).argmax()), "is no time")
        return seconds
    if time_format is None:
        seconds = _from_numbers(database)
        seconds = _from_text(database, blame) if seconds is None else seconds
    elif time_format in UNITS:
        seconds = _floats(database, "try_cast(time AS DOUBLE)") / UNITS[time_format]
    else:
        seconds = _floats(database, f"epoch(try_strptime(time, {literal(time_format)}))")
    if (unread := ~(np.abs(seconds) < MILLISECONDS_FROM)).any():
        advice = (
            "does not fit --time-format" if time_format else "is not spelled like the others, or is no time"
        )
        example = "--time-format takes s, ms, us, ns or a pattern such as '%d/%m/%Y %H:%M'"
        raise blame(int(unread.argmax()), f"{advice}; {example}")
    if (stray := _stray(seconds)) is not None:
        advice = "it may be cut off, a placeholder or in another unit; mend it, or leave it out with --query"
        raise blame(stray, f"lies decades from the rest; {advice}")
    return seconds


def need_no_flag(seconds: np.ndarray) -> bool:
    """Whether a column of these numbers, with NaN as empty, would be read back as it is."""
    plain = (seconds >= _PLAINLY_SECONDS) & (seconds < MILLISECONDS_FROM)
    return bool(np.isnan(seconds).all() or (plain.all() and _stray(seconds) is None))


def iso_dates(texts: Set[str], column: str) -> dict[str, str]:
    """If most of the texts are dates: each of those, in the spelling that filters can order."""
    some = [
        text for text in heapq.nsmallest(30, texts, key=_scrambled) if _DATE.search(text) and readings(text)
    ]
    if 2 * len(some) <= min(30, len(texts)):
        return {}
    as_written = {text: text for text in texts if re.match(r"\d{4}-\d\d-\d\d($|T|\s[\d:.+-]+Z?$)", text)}
    day_first, month_first = (
        {text: at for text in texts - as_written.keys() if math.isfinite(at := spelled_time(text, patterns))}
        for patterns in (DAY_FIRST, MONTH_FIRST)
    )
    if len(day_first) == len(month_first) and day_first != month_first:
        text = min(text for text in day_first | month_first if day_first.get(text) != month_first.get(text))
        raise InputError(
            f"in the column {column!r}, {text!r} could have the day or the month first; "
            "write its dates as 2026-01-31"
        )
    return as_written | {
        text: f"{np.datetime64(int(seconds), 's')}Z".removesuffix("T00:00:00Z")
        for text, seconds in max(day_first, month_first, key=len).items()
    }


def _scrambled(text: str) -> int:
    return zlib.crc32(text.encode())


def _floats(database: Database, expression: str) -> np.ndarray:
    return database.arrays(f"SELECT coalesce({expression}, 'nan')::DOUBLE FROM events")[0]


def _from_numbers(database: Database) -> np.ndarray | None:
    number = "try_cast(replace(time, ',', '.') AS DOUBLE)"
    sample = "FROM events WHERE time NOTNULL LIMIT 1000"
    if database.values(f"SELECT count({number}) < count(*) / 2 FROM ({sample})")[0]:
        return None
    numbers = _floats(database, number)
    typical = np.nanmedian(np.abs(numbers))
    for digits, pattern in (8, "%Y%m%d"), (12, "%Y%m%d%H%M"), (14, "%Y%m%d%H%M%S"):
        if 1970 <= typical / 10 ** (digits - 4) < 2100:
            seconds = _floats(database, f"epoch(try_strptime(time, '{pattern}'))")
            if np.isnan(seconds).mean() < 0.1:
                return seconds
    for digits, pattern in _COMPACT:
        fits = f"len(time) = {digits} AND try_strptime(time, '{pattern}') NOTNULL"
        # Ten digits that start with 19 or 20 are no Unix time of the past.
        if (
            10 ** (digits - 1) * (1.97 if digits == 10 else 1) <= typical < 10**digits
            and database.values(f"SELECT bool_and({fits}) FROM events WHERE time NOTNULL")[0]
        ):
            return _floats(database, f"epoch(try_strptime(time, '{pattern}'))")
    if _SPREADSHEET_EPOCH < np.nanmin(numbers) <= np.nanmax(numbers) < 2 * _SPREADSHEET_EPOCH:
        return ((numbers - _SPREADSHEET_EPOCH) * _DAY).round()
    return numbers / unit_of(typical)


def _from_text(database: Database, blame: Blame) -> np.ndarray:
    # A cast that knows time zones is several times slower, so times in UTC avoid it.
    iso = r"""CASE
      WHEN regexp_full_match(time, '\d{4}-\d\d-\d\d([T ][\d:.]+Z?)?') THEN epoch(try_cast(time AS TIMESTAMP))
      WHEN regexp_matches(time, '^\d{4}-\d\d-\d\d') THEN epoch(try_cast(time AS TIMESTAMPTZ)) END"""
    seconds = _floats(database, iso)
    if not np.isnan(seconds).any():
        return seconds
    # Days are few, so Python reads them; clock times are many, so SQL does.
    pattern, parts = literal(DAY_AND_CLOCK), "['day', 'h', 'm', 's', 'half', 'sign', 'zone_h', 'zone_m']"
    database.run(f"""
        CREATE MACRO part(x) AS coalesce(try_cast(replace(x, ',', '.') AS DOUBLE), 0);
        CREATE TABLE spelled AS
        SELECT day, CASE WHEN part(h) < 24 AND part(m) < 60 AND part(s) < 61 THEN
            3600 * if(half = '', part(h), part(h) % 12 + 12 * (lower(half) = 'p')::INT)
            + 60 * part(m) + part(s)
            - if(sign = '-', -1, 1) * (3600 * part(zone_h) + 60 * part(zone_m)) ELSE 'nan' END AS clock
        FROM (SELECT unnest(regexp_extract(coalesce(time, '?'), {pattern}, {parts})) FROM events);
        CREATE TYPE days AS ENUM (SELECT DISTINCT day FROM spelled)
    """)
    days = database.values("SELECT unnest(enum_range(NULL::days))")
    found = database.run("SELECT enum_code(day::days) AS day, clock FROM spelled").fetchnumpy()
    day_first, month_first = _midnights(days, DAY_FIRST), _midnights(days, MONTH_FIRST)
    failures = np.isnan(day_first).sum(), np.isnan(month_first).sum()
    if failures == (0, 0) and (differ := (day_first != month_first)[found["day"]]).any():
        advice = "say which with --time-format, as in '%d/%m/%Y %H:%M' or '%m/%d/%Y %H:%M'"
        raise blame(int(differ.argmax()), f"could have the day or the month first; {advice}")
    return (day_first if failures[0] <= failures[1] else month_first)[found["day"]] + found["clock"]


def _midnights(days: Sequence[str], patterns: tuple[str, ...]) -> np.ndarray:
    # More days than this span centuries: the column holds something else.
    if len(days) >= 100_000:
        return np.full(len(days), np.nan)
    return np.array([midnight(day, patterns) for day in days])


def _stray(seconds: np.ndarray) -> int | None:
    """An event whose time lies decades from the rest."""
    if np.ptp(seconds) <= _DECADES:
        return None
    ordered = np.sort(seconds)
    gaps = np.diff(ordered)
    before = gaps.argmax()
    stray = ordered[before] if 2 * (before + 1) <= len(ordered) else ordered[before + 1]
    return int((seconds == stray).argmax()) if gaps[before] > _DECADES else None

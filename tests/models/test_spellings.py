"""A request spells its times and whole numbers as a log does."""

from datetime import UTC, datetime

import numpy as np
import pytest

from jagrank.models import RequestError
from jagrank.models.logs.reader import read_log
from jagrank.models.requests.rank import RANK

MOMENT = 1_769_853_600
TIMES = [
    MOMENT, MOMENT * 10**3, MOMENT * 10**6, MOMENT * 10**9, float(MOMENT), f"{MOMENT}000000", f" {MOMENT},0",
    "1.7698536e9", "2026-01-31 10:00", "2026-01-31T11:00:00+01:00", "2026-01-31 10:00:00 UTC",
    "2026/01/31 10:00", "31.01.2026 10:00", "1/31/26 10:00:00 AM", "Sat, 31 Jan 2026 06:30:00 -0330",
    "January 31st, 2026 12:00 pm +02", datetime.fromtimestamp(MOMENT, UTC), np.datetime64(MOMENT, "s"),
]  # fmt: skip


@pytest.mark.parametrize("time", TIMES, ids=str)
def test_a_time_means_the_same_in_a_request_and_in_a_log(tmp_path, time):
    request = RANK.parse({"timestamp": time, "history": [{"item": "a", "timestamp": time}]})
    (tmp_path / "log.tsv").write_text(f"user\titem\ttime\nu\ta\t{time}\n")
    assert [request.timestamp, *request.history.times, *read_log(tmp_path / "log.tsv").moments] == [
        MOMENT
    ] * 3


@pytest.mark.parametrize(
    "time", [1e20, "1e999", float("nan"), True, "", "2026-02-30", "31.01.2026 24:00", "9" * 99]
)
def test_what_is_no_time_is_refused(time):
    with pytest.raises(RequestError, match=r"^timestamp: must be Unix time"):
        RANK.parse({"timestamp": time})


def test_a_date_that_fits_both_orders_is_refused():
    with pytest.raises(RequestError, match="the day and the month"):
        RANK.parse({"timestamp": "01/02/2026"})


def test_a_whole_number_may_have_a_point():
    request = RANK.parse({"top_k": 3.0, "user": np.float32(7), "history": [101.0, "101.0"]})
    assert (repr(request.top_k), request.user, request.history.items.tolist()) == ("3", "7", ["101", "101.0"])
    for body in {"top_k": 3.5}, {"top_k": float("inf")}, {"user": 2.0**53}, {"user": np.float32(2**24)}:
        with pytest.raises(RequestError, match=r"whole number|an integer"):
            RANK.parse(body)

"""Schedules on the days when the clocks change."""

import itertools
from datetime import datetime

import pytest

from pump.config.task_or_set import TaskOrSet
from pump.cron import times_after


@pytest.mark.parametrize(
    ("schedule", "start", "expected"),
    [
        ("30 1 * * *", "2026-11-01T00:00-04:00", ["01 01:30 EDT", "02 01:30 EST"]),
        ("30 1 * * *", "2026-11-01T01:20-05:00", ["02 01:30 EST"]),
        ("*/30 1 * * *", "2026-11-01T00:00-04:00", ["01 01:00 EDT", "01 01:30 EDT", "02 01:00 EST"]),
        ("0 30 1 * * *", "2026-11-01T00:00-04:00", ["01 01:30 EDT", "02 01:30 EST"]),
        ("30 * * * *", "2026-11-01T01:00-04:00", ["01 01:30 EDT", "01 01:30 EST", "01 02:30 EST"]),
        ("30 2 * * *", "2026-03-08T00:00-05:00", ["08 03:00 EDT", "09 02:30 EDT"]),
        ("*/30 2 * * *", "2026-03-08T00:00-05:00", ["08 03:00 EDT", "09 02:00 EDT"]),
        ("0 */2 * * *", "2026-03-08T00:00-05:00", ["08 03:00 EDT", "08 04:00 EDT"]),
    ],
)
def test_a_time_of_day_comes_exactly_once(schedule, start, expected):
    spec = TaskOrSet(name="s", schedule=schedule, timezone="America/Toronto")
    times = itertools.islice(
        times_after(schedule, datetime.fromisoformat(start).timestamp(), spec.timezone), len(expected)
    )
    assert [datetime.fromtimestamp(time, spec.timezone).strftime("%d %H:%M %Z") for time in times] == expected

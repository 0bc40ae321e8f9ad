import time
from datetime import UTC, datetime

import pytest

from pump import Kind
from pump.config.schedule import ScheduleSettings
from pump.sources.schedules.announcements import announcement_at, name_of, times_due
from tests.sources.support import snapshot, write

NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)
HOUR = 3600


def hourly(url="https://h.example/a", **more):
    return ScheduleSettings(url=url, schedule="0 * * * *", **more)


@pytest.mark.parametrize(
    ("settings", "now", "hours"),
    [
        (hourly(), 0.99, []),
        (hourly(), 1, [13]),
        (hourly(), 3.5, [13, 14, 15]),
        (hourly(), -5, []),
        (hourly(catch_up="2h"), 3.5, [14, 15]),
        (hourly(catch_up=0), 3.5, [15]),
        (hourly(delay="45m"), 2.5, [13]),
    ],
)
def test_each_time_since_the_last_one_is_due(settings, now, hours):
    times = times_due(settings, NOON.timestamp(), NOON.timestamp() + now * HOUR, 100)
    assert [moment.hour for moment in times] == hours


@pytest.mark.parametrize(
    ("template", "path", "url"),
    [
        ("/x/y/{time:%d}/{time:%H}%20Z.bin", "01/12 Z.bin", "/x/y/01/12%20Z.bin"),
        ("/x/latest.png", "latest.png", "/x/latest.png"),
        ("/cgi/get?file=a/{time:%H}", "get", "/cgi/get?file=a/12"),
    ],
)
def test_the_path_starts_at_the_first_part_that_varies(template, path, url):
    announcement = announcement_at(hourly(f"https://h.example{template}"), NOON)
    assert (announcement.rel_path, announcement.url) == (path, f"https://h.example{url}")


@pytest.mark.parametrize(
    ("url", "cause"),
    [("https://h/{date}", "only field"), ("amqp://h/a", "must start with"), ("https://h/d/", "use poll")],
)
def test_a_url_that_cannot_work_is_refused(url, cause):
    with pytest.raises(ValueError, match=cause):
        hourly(url)


def test_schedules_that_differ_only_in_their_query_keep_their_own_progress():
    sources = [hourly("https://h/get?station=a&key=SECRET"), hourly("https://h/get?station=b&key=SECRET")]
    names = [name_of(source, sources) for source in sources]
    assert names == ["https://h/get at 0 * * * *", "https://h/get at 0 * * * * (2)"]


async def test_each_time_is_fetched_once_with_catch_up_after_downtime(site, nginx, monkeypatch):
    real = time.time
    start = real()

    def set_clock(hours):
        monkeypatch.setattr("time.time", lambda: NOON.timestamp() + hours * HOUR + real() - start)

    for hour in range(12, 17):
        write(nginx.directory / "runs" / f"{hour}.txt")
    source = {"url": nginx.url + "runs/{time:%H}.txt", "schedule": "0 * * * *"}
    monkeypatch.setattr("pump.sources.schedules.timer.LONGEST_SLEEP", 0.02)
    set_clock(0.5)
    async with site.pump(source=source):
        await site.until(kind=Kind.CONNECTED)
        set_clock(1)
        await site.until()
    set_clock(3.5)
    async with site.pump(source=source):
        await site.until(count=3)
    assert site.announced() == sorted(snapshot(site.data)) == ["13.txt", "14.txt", "15.txt"]

import time
from datetime import UTC, datetime

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from pump import Kind, Pump, Settings
from pump.config.flow import Flow
from pump.config.schedule import ScheduleSettings
from pump.errors import PumpError
from pump.sources.schedules import backfill
from pump.sources.schedules.search import RunSearch
from tests.feeds.clock import NOON, Clock
from tests.sources.support import snapshot, write
from tests.support.waiting import eventually_async


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr("pump.flow.stages.filter.MIRROR_DELAY", 3600)
    return Clock(monkeypatch)


def source(*servers, hours="000..120/3"):
    urls = [server.url + "{time:%d%H}/f{hour}" for server in servers]
    return {"url": urls, "schedule": "0 12 * * *", "for_each": {"hour": hours}, "every": "50ms"}


def offer(server, *hours):
    server.files |= {f"0112/f{hour:03}": b"content" for hour in hours}


@given(st.integers(1, 30).flatmap(lambda n: st.tuples(st.just(n), st.lists(st.sets(st.integers(0, n - 1))))))
def test_every_file_that_appears_is_found_with_three_misses_a_round_at_most(case):
    count, waves = case
    search, there, found = RunSearch(count), set(), []
    for wave in waves[:4]:
        there |= wave
        for _ in range(6 * count):
            misses = 0
            while search.missing:
                if (place := search.next()) in there:
                    found.append(place)
                    search.found()
                    misses = 0
                else:
                    misses += 1
                    if search.not_found():
                        break
            assert misses <= 3
        assert sorted(found) == sorted(there)


async def test_a_run_is_fetched_as_it_appears_and_each_file_once(site, server, clock):
    async with site.pump(source=source(server) | {"every": "1h"}):
        await clock.reach_noon(site)
        await eventually_async(lambda: len(server.asked) >= 2)
        assert [each.path for each in server.asked[:2]] == ["/0112/f000", "/0112/f003"]
        offer(server, 0, 3, 9, 12)  # 6 is late
        await site.until(count=4)
    offer(server, *range(0, 121, 3))
    async with site.pump(source=source(server)):
        await site.until(count=41)
    assert site.announced() == [f"f{hour:03}" for hour in range(0, 121, 3)]
    assert sorted(server.downloads()) == sorted(server.files)
    assert not site.of_kind(Kind.RETRY)


async def test_a_file_that_is_still_growing_is_not_fetched(site, server, clock, monkeypatch):
    monkeypatch.setattr("pump.sources.schedules.expected.SETTLE", 0.05)
    file = site.inbox / "growing"

    def grow(request):
        if len(server.asked) <= 6:
            write(file, b"x" * len(server.asked), mtime=time.time() + 30)
        return web.FileResponse(file)

    server.files["0112/f000"] = grow
    async with site.pump(source=source(server, hours="000")):
        await clock.reach_noon(site)
        await site.until()
    assert (site.data / "0112/f000").read_bytes() == b"x" * 6


async def test_a_set_is_complete_when_the_run_is(site, server, clock, stack):
    flow = {"name": "f", "directory": site.data, "source": source(server, hours="000..006/3")}
    run = {
        "name": "run",
        "match": r"(?P<run>\d+)/f(?P<hour>\d+)",
        "key": "run",
        "members": {"hour": "000..006/3"},
    }
    task = {"name": "next", "after": "run:complete", "command": ["touch", f"{site.inbox}/{{run}}"]}
    pump = Pump(Settings(state=site.directory / "state", flow=flow, set=run, task=task))
    stack.enter_context(pump.events.listening(site.events.append))
    offer(server, 0, 3, 6)
    async with pump:
        await clock.reach_noon(site)
        await site.until_holding({"0112": b""}, site.inbox)


async def test_the_first_mirror_that_has_a_file_gives_it(site, serve, clock):
    away, first, second = await serve(), await serve(), await serve()
    away.trouble = 503
    offer(first, 0)
    second.files |= {f"other/12-{hour}.bin": b"content" for hour in ("000", "001", "002")}
    table = source(away, first, hours="000..002") | {"every": "1h"}
    table["url"].append(second.url + "other/{time:%H}-{hour}.bin")
    async with site.pump(source=table):
        await clock.reach_noon(site)
        await site.until(count=3)
    assert sorted(snapshot(site.data)) == ["0112", "0112/f000", "0112/f001", "0112/f002"]
    assert (len(away.asked), first.downloads()) == (1, ["0112/f000"])
    assert sorted(second.downloads()) == ["other/12-001.bin", "other/12-002.bin"]


async def test_a_download_that_fails_goes_to_the_next_mirror(site, serve, clock, monkeypatch):
    monkeypatch.setattr("pump.flow.stages.filter.MIRROR_DELAY", 0.2)
    first, second = await serve(), await serve()
    first.files["0112/f000"] = lambda request: web.Response(status=200 if "Range" in request.headers else 500)
    offer(second, 0)
    async with site.pump(source=source(first, second, hours="000")):
        await clock.reach_noon(site)
        await site.until_holding({"0112": None, "0112/f000": b"content"})


async def test_with_every_mirror_in_trouble_the_source_says_so_and_recovers(site, server, clock):
    server.trouble = 429
    offer(server, 0)
    async with site.pump(source=source(server, hours="000")):
        await clock.reach_noon(site)
        await site.until(Kind.DISCONNECTED, saying="429")
        server.trouble = None
        await site.until()


async def test_files_that_never_come_raise_an_alarm_and_hold_up_no_other(site, server, clock):
    offer(server, 2, 3)
    server.files["0112/f000"] = lambda _: web.Response(status=500)
    async with site.pump(source=source(server, hours="000..003"), give_up="1h"):
        await clock.reach_noon(site)
        await site.until(count=2)
        clock.set(4000)
        [alarm] = await site.until(Kind.ALARM, saying="not found within")
    assert alarm.detail.startswith("2 of the 4 files of 2026-03-01 12:00") and "hour=000" in alarm.detail


async def test_any_scheme_can_be_asked_and_an_empty_file_is_a_file(site, openssh, clock):
    write(openssh.directory / "a 1", b"")
    write(site.inbox / "a 2", b"")
    urls = [openssh.url + "{name}", f"file://{site.inbox}/{{name}}"]
    remote = {"url": openssh.login_url, "key": openssh.key, "known_hosts": openssh.known_hosts}
    table = {"url": urls, "schedule": "0 12 * * *", "for_each": {"name": ["a 1", "a 2"]}}
    async with site.pump(source=table, remote=remote):
        await clock.reach_noon(site)
        await site.until_holding({"a 1": b"", "a 2": b""})


def test_a_backfill_has_every_file_of_every_schedule_in_order():
    sources = [
        {"url": "https://h/{time:%d%H}/{n}", "schedule": "0 */12 * * *", "for_each": {"n": "1..2"}},
        {"url": "https://h/{time:%d%H}/x", "schedule": "0 18 * * *"},
    ]
    found = backfill(Flow(name="f", directory="d", source=sources), NOON, NOON + 86_400)
    assert [(datetime.fromtimestamp(t, UTC).hour, [a.rel_path for a in files]) for t, files in found] == [
        (12, ["0112/1", "0112/2"]),
        (18, ["0118/x"]),
        (0, ["0200/1", "0200/2"]),
    ]
    with pytest.raises(PumpError, match="no source with a schedule"):
        backfill(Flow(name="f", directory="d"), 0, 1)


@pytest.mark.parametrize(
    ("url", "for_each", "cause"),
    [
        (["https://a/{n}", "https://b/x"], {"n": "1..2"}, "url 2: {n} is missing"),
        ("https://a/{m}", {"n": "1"}, "unknown field {m}"),
        ("https://a/{n:03d}", {"n": "1"}, "are text"),
        ("https://a/{time}", {"time": "1"}, 'cannot have "time"'),
        ([], {}, "expected a URL"),
        ("https://a/{n}{m}", {"n": "1..1000", "m": "1..1000"}, "the limit is 100,000"),
    ],
)
def test_settings_that_cannot_work_are_refused(url, for_each, cause):
    with pytest.raises(ValueError) as raised:
        ScheduleSettings(url=url, schedule="0 * * * *", for_each=for_each)
    assert cause in str(raised.value)

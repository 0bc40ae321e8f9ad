"""Several hosts on one journal, and a machine on which no pump runs."""

import asyncio
import contextlib
import json
import secrets
import sys
import textwrap
import time

import pytest

from pump import Flow, Kind, Pump, Settings, SettingsError
from pump.announcement import Message
from pump.routing.origins import Trust
from pump.service.checks.preflight import preflight
from pump.service.commands.status import read_status
from pump.service.commands.steering import set_paused
from pump.service.commands.workflow import backfill_set
from pump.service.control import run_command
from pump.service.pump import runtime_of
from tests.faults.rig import QUEUE, STOPPED
from tests.servers.postgresql import PASSWORD
from tests.service.cluster.conftest import status
from tests.service.conftest import brisk  # noqa: F401
from tests.support.feed import Feed
from tests.support.waiting import TIMEOUT, eventually, eventually_async
from tests.workflow.test_workers import WORKER


class Hosts:
    """Three pumps in this process. `desk` is the settings on the operator's machine."""

    def __init__(self, site, database):
        self.site, self.events = site, site.events
        self._journal = f'journal = "{database.url}"\n'

    @contextlib.asynccontextmanager
    async def running(self, text):
        self.desk = self.site.configure(self._journal + textwrap.dedent(text))
        self.pumps = [
            Pump(self.desk.model_copy(update={"state": self.site.directory / name})) for name in "abc"
        ]
        async with contextlib.AsyncExitStack() as stack:
            for pump in self.pumps:
                stack.enter_context(pump.events.listening(self.events.append))
                await stack.enter_async_context(pump)
            yield self

    async def deliver(self, number, *names):
        self.site.pump = self.pumps[number]
        return await self.site.deliver(*names)

    def alarms(self, subject):
        return [event for event in self.site.seen(Kind.ALARM) if event.subject == subject]


@pytest.fixture
def hosts(site, database):
    return Hosts(site, database)


async def test_a_set_completes_once_and_a_schedule_fires_once(hosts, database):
    text = r"""
        FLOW
        [[set]]
        name = "run"
        flow = "feed"
        match = '(?P<date>\d{8})_(?P<hour>\d\d)'
        key = ["date"]
        members = { hour = "01..30" }
        [[task]]
        name = "convert"
        command = ["./note", "converted", "{date}"]
        after = ["run:complete"]
        [[task]]
        name = "daily"
        command = ["./note", "good morning"]
        schedule = "0 6 * * *"
        catch_up = "2d"
    """
    site = hosts.site
    async with hosts.running(text):
        names = [f"20250131_{hour:02}" for hour in range(1, 31)]
        await asyncio.gather(*(hosts.deliver(number, *names[number::3], *names[:5]) for number in range(3)))
        await eventually_async(lambda: site.seen(Kind.JOB_DONE))
        assert not await run_command(hosts.desk, backfill_set, name="run", key={"date": "20250131"})
    position = "convert_from(value, 'UTF8')::float8"
    database.query(
        f"UPDATE pump.notes SET value = convert_to(({position} - 86400)::text, 'UTF8') "
        f"WHERE CASE book WHEN 'cursors' THEN {position} > 1e9 END"
    )
    async with hosts.running(text):
        await site.sees(Kind.JOB_DONE, 2)
        for pump in hosts.pumps:
            await runtime_of(pump).workflow.idle()
    assert site.notes == ["converted 20250131", "good morning"]
    assert len(site.seen(Kind.SET_COMPLETE)) == 1


async def test_only_one_pump_polls_and_another_takes_over_when_it_stops(hosts, nginx):
    feed = Feed(nginx.directory, nginx.url)
    feed.write("first", b"1")
    text = f"""
        [[flow]]
        name = "polled"
        directory = "data"
        source = {{ poll = "{nginx.url}", every = "1s" }}
    """
    async with hosts.running(text):
        await hosts.site.sees(Kind.DELIVERED)
        assert len(hosts.site.seen(Kind.CONNECTED)) == 1
        hosts.pumps[0].stop()
        await hosts.site.sees(Kind.CONNECTED, 2)
        feed.write("second", b"2")
        await hosts.site.sees(Kind.DELIVERED, 2)
    assert [event.subject for event in hosts.site.seen(Kind.ACCEPTED)] == [
        f"{nginx.url}first",
        f"{nginx.url}second",
    ]


async def test_an_operators_machine_sees_and_steers_every_pump(hosts):
    site = hosts.site
    site.write("plugins/collect.py", WORKER)
    text = """
        config = { gauges = { folder = "g" } }
        FLOW
        [[task]]
        name = "collect"
        worker = "collect"
        args = ["fraser"]
        [[task]]
        name = "next"
        command = ["./note", "followed"]
        after = ["collect:success"]
    """

    async def states():
        return {(await pump.status()).flows["feed"].state for pump in hosts.pumps}

    async with hosts.running(text):
        assert await run_command(hosts.desk, set_paused, flow=None, origin=None, paused=True) == ["flow feed"]
        await eventually_async(lambda: all(runtime_of(pump).pauses.held for pump in hosts.pumps))
        for number in range(3):
            await hosts.deliver(number, f"file{number}")
        assert await states() == {"paused"}
        assert len(await asyncio.to_thread(site.json, "retry list")) == 3
        assert (await asyncio.to_thread(site.command, "resume")).stdout == "Resumed flow feed.\n"

        async def all_counted():
            found = await run_command(hosts.desk, read_status)
            return (len(found.pumps), found.healthy, found.flows["feed"].delivered) == (3, True, 3)

        await eventually_async(all_counted)
        assert "delivered" in (await asyncio.to_thread(site.command, "why", "file2")).stdout
        assert (await asyncio.to_thread(site.command, "task run", "next", "date=20250131")).returncode == 0
        assert (await asyncio.to_thread(site.by_hand, "collect", "fraser")).returncode == 0
        await eventually_async(
            lambda: [e.step for e in site.seen(Kind.JOB_DONE)] == ["next"] * 2
        )  # in the pumps, not on the operator's machine
    assert site.notes == ["followed"] * 2


async def test_an_alarm_about_a_flow_is_raised_once_and_only_when_no_pump_receives(hosts):
    async with hosts.running('FLOW\nexpect_every = "2s"'):
        began, number = time.monotonic(), 0
        while time.monotonic() < began + 3.5:  # only the first pump gets anything
            await hosts.deliver(0, f"file{(number := number + 1)}")
            await hosts.site.sees(Kind.DELIVERED, number)
        assert not hosts.alarms("quiet")

        for pump in hosts.pumps:
            await pump.announce("file:///elsewhere/x")

        async def all_overdue():
            return all(
                runtime_of(pump).monitor.snapshot().flows["feed"].state == "overdue" for pump in hosts.pumps
            )

        await eventually_async(all_overdue)
        looks = [len(runtime_of(pump).monitor.health["feed"].samples) for pump in hosts.pumps]
        await eventually_async(
            lambda: all(
                len(runtime_of(p).monitor.health["feed"].samples) > n + 2
                for p, n in zip(hosts.pumps, looks, strict=True)
            )
        )
    assert (len(hosts.alarms("quiet")), len(hosts.alarms("dead list"))) == (1, 1)


def test_intake_pauses_while_the_database_is_away_and_pump_says_so_and_can_be_stopped(rig, database, vhost):
    pump = rig.start(top=f'journal = "{database.url}"', flow="batch = 10")
    database.server.stop()
    rig.offer(rig.write_many(100))
    pump.wait_for_log("journal failed: cannot use the journal postgresql://pump@")
    found = status(pump)
    assert (found["state"], found["flows"]["main"]["received"]) == ("stuck", 0)
    assert "cannot use the journal" in pump.command("pause").stderr
    assert pump.stop(STOPPED) == 0
    assert "cannot use the journal" in pump.command("status").stderr
    eventually(lambda: vhost.depth(QUEUE) == 100)
    pump.start()
    pump.wait_for_log("(?s)in [^\n]*received 0.*journal failed")
    database.server.start()
    rig.finish()
    assert PASSWORD not in pump.log


@pytest.mark.parametrize("way", ["remote", "environment"])
async def test_the_password_may_stay_out_of_the_url(database, tmp_path, monkeypatch, way):
    url, remote = database.url.replace(f":{PASSWORD}", ""), []
    if way == "remote":
        remote = [{"url": url.rpartition("/")[0], "password": PASSWORD}]
    else:
        monkeypatch.setenv("PGPASSWORD", PASSWORD)
    assert not (await run_command(Settings(state=tmp_path, journal=url, remote=remote), read_status)).running


def test_a_refused_login_is_named_without_its_password(host):
    pump = host("wrong", 'instances = 2\ntask = { name = "idle", command = ["true"] }')
    pump.settings.write_text(pump.settings.read_text().replace(PASSWORD, "mistaken-secret"))
    pump.start()
    pump.eventually(lambda: pump.log.count("password authentication failed") == 2)
    answers = [pump.command("status"), pump.command("check", "--connect")]
    assert pump.stop(STOPPED) == 0
    for answer in answers:
        assert answer.returncode == 1
        assert "password authentication failed" in answer.stdout + answer.stderr
    assert "mistaken-secret" not in pump.log + str(answers)


def test_a_missing_driver_names_the_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(SettingsError, match=r"pip install .*\[postgres\]"):
        preflight(Settings(state=tmp_path, journal="postgresql://localhost/pump"))


async def test_text_that_postgresql_cannot_hold_does_not_stop_a_flow(tmp_path, database):
    noise = secrets.token_hex(1900)  # too long for an index, even when compressed
    odd = [
        (f"http://{noise}@127.0.0.1:1/", "a"),
        ("http://127.0.0.1:1/\0/", "b"),
        ("http://127.0.0.1:1/", "\0"),
    ]
    bodies = [
        json.dumps({"pubTime": "20250131T000000", "baseUrl": url, "relPath": path}) for url, path in odd
    ]
    flow = Flow(name="odd", directory=str(tmp_path / "data"))
    async with Pump(Settings(state=tmp_path / "state", journal=database.url, flow=[flow])) as pump:
        admit = runtime_of(pump).pipelines["odd"]._intake.admit
        async with asyncio.timeout(TIMEOUT):
            verdicts = await admit([Message(body.encode()) for body in bodies], Trust.PRIVATE, "a feed")
    assert [verdict.kind for verdict in verdicts] == [Kind.REFUSED] * 3

"""Health comes from progress, and each incident is one alarm."""

import asyncio
import contextlib
import json

from aiohttp import web

from pump import Event, Kind
from pump.errors import UnavailableError
from pump.flow.snapshot import OriginSnapshot, PipelineSnapshot
from pump.journal.engines.sqlite import SQLite
from pump.journal.items.admin import Counts, Selection
from pump.monitor.counters import Counters
from pump.monitor.flow_health import FlowHealth
from pump.monitor.status import FlowStatus, Peer, Process, Snapshot, State, merge
from pump.service.commands.history import file_histories
from pump.service.commands.status import read_status
from pump.service.control import run_command
from pump.service.pump import runtime_of
from tests.monitor.support import MONITOR, Gate, alarms, becomes, get, looks
from tests.servers.base import free_port
from tests.support.waiting import eventually_async

IMPATIENT = MONITOR | {"stuck_after": "200ms"}


async def health(pump):
    code, text = await get(pump, "healthz")
    return code, json.loads(text)["state"]


@contextlib.asynccontextmanager
async def serving(handler):
    runner, port = web.ServerRunner(web.Server(handler), shutdown_timeout=0.1), free_port()
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    try:
        yield f"http://127.0.0.1:{port}/"
    finally:
        await runner.cleanup()


async def test_a_quiet_flow_is_healthy_however_long_it_is_quiet(world):
    async with world.pump(top=IMPATIENT) as pump:
        await looks(pump, 8)
        assert await health(pump) == (200, "quiet")


async def test_a_flow_whose_broker_is_away_is_disconnected(world):
    async with world.pump(top=MONITOR, source={"url": f"amqp://u:hush@127.0.0.1:{free_port()}"}) as pump:
        flow = await becomes(pump, "disconnected")
        assert await health(pump) == (503, "disconnected")
        assert not flow.connected
        assert "127.0.0.1" in flow.reason
        assert "hush" not in (await get(pump, "api/status"))[1]


async def test_a_flow_whose_output_is_away_is_not_healthy(world):
    async with world.pump(top=MONITOR, publish={"url": f"amqp://u:p@127.0.0.1:{free_port()}"}) as pump:
        world.post("a")
        flow = await becomes(pump, "disconnected")
        assert [output.state for output in flow.outputs] == ["down"]


async def test_a_wedged_flow_is_stuck_until_it_moves_again(world):
    gate = Gate()
    async with world.pump(gate, top=IMPATIENT) as pump:
        world.post("held.txt")
        assert "held.txt" in (await becomes(pump, "stuck")).reason
        assert await health(pump) == (503, "stuck")
        await looks(pump, 4)
        assert len(alarms(world, "stuck")) == 1
        gate.opened.set()
        await becomes(pump, "flowing")


async def test_a_long_download_is_progress(world):
    begun, finish = asyncio.Event(), asyncio.Event()

    async def trickle(request):
        response = web.StreamResponse()
        await response.prepare(request)
        begun.set()
        while not finish.is_set():
            await response.write(b"x")
            await asyncio.sleep(0.02)
        return response

    async with (
        serving(trickle) as url,
        world.pump(top=MONITOR | {"stuck_after": "500ms"}, origins=()) as pump,
    ):
        await pump.announce(f"{url}long")
        await begun.wait()
        await looks(pump, 15)
        flow = (await pump.status()).flows["f"]
        finish.set()
    assert flow.state == "flowing"
    assert [(origin.state, origin.transfers) for origin in flow.origins] == [("up", 1)]


async def test_a_long_task_is_progress_and_the_status_lists_its_job_and_the_open_sets(world):
    run = {"name": "run", "match": r"(?P<day>\d+)_(?P<hour>\d)", "key": "day", "members": {"hour": "1..3"}}
    task = {"name": "long", "command": ["sleep", "600"], "match": "slow"}
    async with world.pump(tasks=["long"], top={"stuck_after": "500ms", "task": task, "set": run}) as pump:
        world.post("20260101_1")
        await world.until()
        world.post("slow")
        await world.until(Kind.JOB_STARTED)
        await looks(pump, 15)
        status = await pump.status()
        runtime_of(pump).workflow.stop()
    assert status.state == "flowing"
    assert [(job.task, job.state) for job in status.jobs] == [("long", "running")]
    assert [(each.key, each.have, each.required) for each in status.sets] == [({"day": "20260101"}, 1, 3)]


async def test_alarms_go_out_as_notices(world):
    notices = []

    async def receive(request):
        notices.append(await request.text())
        return web.Response()

    async with serving(receive) as url, world.pump(expect_every="100ms", top={"notices": {"webhook": url}}):
        await eventually_async(lambda: any("nothing received" in notice for notice in notices))


async def test_a_flow_whose_only_origin_is_away_is_stuck_and_names_it(world):
    origin = f"http://127.0.0.1:{free_port()}"
    async with world.pump(top=IMPATIENT, origins=()) as pump:
        await pump.announce(f"{origin}/a")
        flow = await becomes(pump, "stuck")
        assert origin in flow.reason
        assert [(each.name, each.state) for each in flow.origins] == [(origin, "down")]


def state_after(seconds, origins, delivered_from=None):
    counters = Counters()
    health = FlowHealth("f", counters.flows["f"], FlowStatus(), now=0)
    if delivered_from:
        counters.note(Event(Kind.DELIVERED, "f", f"{delivered_from}/a", time=0))
    pipeline = PipelineSnapshot(False, False, False, "", False, [], origins, {}, 0, None)
    for now in range(seconds):
        health.look(pipeline, now, in_a_job=False)
    flow = health.status(pipeline, "", 300, seconds)
    return flow.state, flow.reason


def test_a_flow_with_no_origin_left_is_stuck_within_half_a_minute_by_default():
    down = OriginSnapshot("http://a", error="refused")
    assert state_after(5, [down])[0].healthy
    assert state_after(20, [down]) == ("stuck", "no origin answers: http://a: refused")
    assert state_after(20, [down], delivered_from="http://a")[0] == "stuck"
    assert state_after(20, [down], delivered_from="http://b")[0].healthy
    assert state_after(20, [down, OriginSnapshot("http://b")])[0].healthy


def test_the_lag_is_that_of_all_recent_files_and_not_of_the_last(monkeypatch):
    monkeypatch.setattr("pump.monitor.flow_health.RATE_SAMPLES", 30)
    counters = Counters()
    health = FlowHealth("f", counters.flows["f"], FlowStatus(), now=0)
    late = [Event(Kind.DELIVERED, "f", published=0, time=26, attempts=4)] * 50
    arrivals = {26: late, 28: [Event(Kind.DELIVERED, "f", published=28, time=28)]}
    for now in range(100):
        for event in arrivals.get(now, ()):
            counters.note(event)
        health.look(None, now, in_a_job=False)
        assert now < 26 or 25 < health.status(None, "", 300, now).lag <= 26


async def test_one_failing_file_is_its_own_trouble_and_many_in_a_row_are_the_flows(world):
    async with world.pump(top=MONITOR | {"stuck_after": "500ms"}) as pump:
        await pump.announce(f"{world.feed.base_url}absent")
        await world.until(Kind.RETRY, 5)
        await looks(pump, 12)
        await becomes(pump, "flowing")
        await pump.announce(*(f"{world.feed.base_url}absent{n}" for n in range(10)))
        await eventually_async(
            lambda: "11 files all failed" in runtime_of(pump).monitor.snapshot().flows["f"].reason
        )
        world.post("present")
        await becomes(pump, "flowing")


async def test_health_answers_during_a_slow_start(world):
    class Slow:
        async def on_start(self):
            seen.append(await health(pump))

    seen, pump = [], world.pump(Slow, top=MONITOR)
    async with pump:
        assert seen == [(503, "starting")]


async def test_silence_beyond_expect_every_is_one_alarm_each_time(world):
    async with world.pump(top=MONITOR, expect_every="300ms") as pump:
        await becomes(pump, "overdue")
        await looks(pump, 4)
        assert await health(pump) == (503, "overdue")
        assert len(alarms(world, "quiet")) == 1
        world.post("a")
        await eventually_async(lambda: len(alarms(world, "quiet")) == 2)


async def test_a_growing_dead_list_is_one_alarm_until_it_is_cleared(world):
    async with world.pump() as pump:
        for count in (1, 2, 3):
            world.upstream.post(b"not an announcement")
            await world.until(Kind.REFUSED, count)
            await looks(pump, 2)
        assert len(alarms(world, "dead list")) == 1
        await runtime_of(pump).context.journal.admin.drop(Selection(), lambda _: None)
        await looks(pump, 1)
        assert (await pump.status()).flows["f"].dead == 0
        await looks(pump, 2)
        assert len(alarms(world, "dead list")) == 1
        world.upstream.post(b"nor is this")
        await eventually_async(lambda: len(alarms(world, "dead list")) == 2)


async def test_status_and_history_answer_while_the_journal_cannot_be_written(world, monkeypatch):
    execute = SQLite.execute

    def full(self, sql, parameters=()):
        if sql.lstrip().startswith(("INSERT", "UPDATE")):
            raise UnavailableError("database or disk is full")
        return execute(self, sql, parameters)

    async with world.pump(top=MONITOR, mask={"reject": "junk"}) as pump:
        with monkeypatch.context() as patch:
            patch.setattr(SQLite, "execute", full)
            world.post("junk")
            await world.until(Kind.REJECTED)
            world.post("a")
            assert "disk is full" in (await becomes(pump, "stuck")).reason
            assert await health(pump) == (503, "stuck")
            [story] = await run_command(pump.settings, file_histories, text="junk", flow=None, limit=5)
            assert story.outcome == "rejected"
        await world.until()
        await becomes(pump, "flowing")


async def test_counts_outlast_a_stop_and_go_on_from_there(world):
    for run in (1, 2):
        async with world.pump(mask={"reject": "junk"}) as pump:
            world.post("junk")
            world.announce(world.post(f"file{run}"))
            await world.until(Kind.DELIVERED, run)
            await world.until(Kind.DUPLICATE, run)
        status = await run_command(pump.settings, read_status)
        flow = status.flows["f"]
        assert (status.running, status.healthy, flow.state) == (False, False, "stopped")
        assert (flow.received, flow.rejected, flow.duplicate, flow.delivered) == (3 * run, run, run, run)
        assert flow.last_file == str(world.data / f"file{run}")


def test_the_snapshots_of_several_pumps_add_up():
    def pump(state, running=True, **counters):
        process = Process(host="h", pid=1, started_at=0) if running else None
        return Snapshot(process, {"f": FlowStatus(state=state, delivered=10, **counters)})

    status = merge(
        [
            pump(State.FLOWING, delivered_per_second=2, origins=[Peer("o", "up", transfers=3)]),
            pump(State.DISCONNECTED, delivered_per_second=1, origins=[Peer("o", "down", "refused")]),
            pump(State.STUCK, running=False, delivered_per_second=50, last_delivered_at=5, last_file="z"),
        ],
        ["f"],
        {"f": Counts(7, 1), "removed": Counts(2, 0)},
        now=9,
    )
    flow = status.flows["f"]
    assert (status.state, len(status.pumps)) == ("disconnected", 2)
    assert (flow.delivered, flow.delivered_per_second, flow.waiting, flow.last_file) == (30, 3, 7, "z")
    assert flow.origins == [Peer("o", "down", "refused", transfers=3)]
    assert status.flows["removed"].waiting == 2

"""A flow at servers that have limits, refuse a login, or have slow and bad files."""

import asyncio
import base64
import time

import pytest
from aiohttp import web

from pump import Kind
from pump.connections import logins
from pump.flow.origins import scheduler
from pump.transfer.limits import controller
from tests.servers.base import HOST, free_port
from tests.servers.limited import LimitedNginx
from tests.servers.vsftpd import Vsftpd
from tests.support.feed import Feed, File, missing
from tests.support.waiting import eventually_async

WARNINGS = (Kind.RETRY, Kind.ORIGIN_PAUSED, Kind.OUTAGE)


class Origin:
    """Gives `b"x"` for each path, unless `answer` gives something else."""

    def __init__(self, world):
        self.port = free_port()
        self.url = f"http://{HOST}:{self.port}/"
        self.asked = []
        self.answer = None
        self._world = world

    def announce(self, *names, content=b"x"):
        for name in names:
            self._world.announce(File.of(name, content), baseUrl=self.url)

    async def handle(self, request):
        self.asked.append(request.path[1:])
        answer = await self.answer(request) if self.answer else None
        return web.Response(body=b"x") if answer is None else answer


@pytest.fixture
async def origin(world):
    origin = Origin(world)
    runner = web.ServerRunner(web.Server(origin.handle, handler_cancellation=True), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, HOST, origin.port).start()
    yield origin
    await runner.cleanup()


@pytest.fixture(autouse=True)
def quick_stop(monkeypatch):
    monkeypatch.setattr("pump.flow.pipeline.STOP_TIMEOUT", 0.2)


def names(prefix, count):
    return [f"{prefix}{number}" for number in range(count)]


def warnings(world):
    return [event for event in world.events if event.kind in WARNINGS]


async def trickle(request):
    if "slow" not in request.path:
        return
    answer = web.StreamResponse(headers={"Content-Length": "100000"})
    await answer.prepare(request)
    while True:
        await answer.write(b"x")
        await asyncio.sleep(0.1)


@pytest.mark.parametrize(
    "limit", [{"connections": 2}, {"rate": 50}, {"rate": 50, "status": 429}], ids=["conn", "req", "req429"]
)
async def test_nginx_limits_are_found_with_few_refusals_and_warnings(world, stack, limit):
    nginx = stack.enter_context(LimitedNginx(**limit))
    world.feed = Feed(nginx.directory, nginx.url)
    files = [world.post(name, bytes(9000)) for name in names("f", 50)]
    async with world.pump():
        await world.until(count=len(files))
    assert not missing(files, world.data)
    assert len(warnings(world)) < 5
    assert len(nginx.requests()) < 2 * len(files)


async def test_a_destination_with_max_per_ip_gets_every_file_with_few_warnings(world, stack):
    vsftpd = stack.enter_context(Vsftpd("max_per_ip=2"))
    files = [world.post(name) for name in names("f", 40)]
    remote = {"url": vsftpd.login_url, "password": vsftpd.password}
    async with world.pump(send={"url": vsftpd.url}, top={"remote": [remote]}):
        await world.until(count=len(files))
    assert not missing(files, vsftpd.directory)
    assert len(warnings(world)) < 5


async def test_a_distant_server_gets_more_than_sixteen_requests_at_once(world, origin):
    under_way, counts = set(), []

    async def distant(request):
        under_way.add(request.path)
        counts.append(len(under_way))
        await asyncio.sleep(0.2)
        under_way.remove(request.path)

    origin.answer = distant
    origin.announce(*names("f", 2000))
    async with world.pump(origins=origin.url):
        await eventually_async(lambda: max(counts, default=0) > 16)
    assert max(counts[:8]) <= 8


async def test_rate_counts_redirects(world, origin):
    times = []

    async def redirect(request):
        times.append(time.monotonic())
        return None if request.query else web.Response(status=302, headers={"Location": "?here=1"})

    origin.answer = redirect
    origin.announce(*names("f", 5))
    began = time.monotonic()
    async with world.pump(origins=origin.url, top={"remote": [{"url": origin.url, "rate": 10}]}):
        await world.until(count=5)
    assert times[9] - began > 0.89


async def test_a_302_with_no_location_pauses_the_origin(world, origin):
    async def over_the_limit(request):
        return web.Response(status=302)

    origin.answer = over_the_limit
    origin.announce(*names("f", 100))
    async with world.pump(origins=origin.url):
        await world.until(Kind.ORIGIN_PAUSED)
        assert len(origin.asked) < 16
        origin.answer = None
        await world.until(count=100)


async def test_a_refused_login_is_tried_four_times_over_restarts_and_again_when_it_changes(
    world, origin, tmp_path, monkeypatch
):
    monkeypatch.setattr(logins, "PAUSES", (0, 0, 0))
    monkeypatch.setattr("pump.flow.origins.breaker.PROBE_INTERVAL", 0.02)

    async def check(request):
        is_right = base64.b64decode(request.headers["Authorization"].split()[1]) == b"me:right"
        return None if is_right else web.Response(status=401)

    origin.answer = check
    (password := tmp_path / "password").write_text("wrong")
    remote = {"url": origin.url.replace("//", "//me@"), "password_file": password}
    origin.announce(*names("f", 30))
    async with world.pump(origins=origin.url, top={"remote": [remote]}):
        await eventually_async(lambda: len(origin.asked) >= 4 and len(world.of_kind(Kind.RETRY)) >= 4)
    world.events.clear()
    async with world.pump(origins=origin.url, top={"remote": [remote]}):
        [paused] = await world.until(Kind.ORIGIN_PAUSED)
        assert "to avoid a ban" in paused.detail
        assert len(origin.asked) == 4
        password.write_text("right")
        await world.until(count=30)


async def test_a_file_that_a_working_login_may_not_have_holds_up_no_other(world, origin, monkeypatch):
    monkeypatch.setattr(logins, "PAUSES", (0, 1, 1))

    async def forbid_one(request):
        return web.Response(status=401) if "secret" in request.path else None

    origin.answer = forbid_one
    async with world.pump(origins=origin.url, top={"remote": [{"url": origin.url, "token": "t"}]}):
        origin.announce("first", "secret")
        await eventually_async(lambda: "secret" in origin.asked and world.of_kind(Kind.RETRY))
        origin.announce(*names("f", 10))
        await world.until(count=11)
        await eventually_async(lambda: origin.asked.count("secret") > 5)
        origin.announce("last")
        await world.until(count=12)


async def test_an_urgent_file_passes_a_backlog_that_is_on_the_broker(world, origin):
    origin.announce(*names("f", 1000), "urgent")
    masks = [{"accept": "urgent"}, {"accept": "f", "priority": -1}]
    async with world.pump(origins=origin.url, mask=masks, top={"remote": [{"url": origin.url, "rate": 2}]}):
        await eventually_async((world.data / "urgent").exists)
    assert origin.asked.index("urgent") < 40


async def test_an_urgent_file_passes_a_backlog_at_a_slow_destination(world):
    (out := world.directory / "out").mkdir()
    for name in names("f", 600):
        world.post(name)
    masks = [{"accept": "/urgent$", "priority": 1}, {"accept": ".*"}]
    remotes = {"remote": [{"url": f"file://{out}", "rate": 2}]}
    async with world.pump(mask=masks, send={"url": f"file://{out}"}, top=remotes):
        await world.until(count=2)
        world.post("urgent")
        await eventually_async((out / "urgent").exists)
        assert len(world.of_kind(Kind.DELIVERED)) < 40


async def test_trickling_files_make_way_for_a_small_one(world, origin):
    origin.answer = trickle
    origin.announce(*names("slow", 10), content=bytes(100_000))
    origin.announce("small")
    async with world.pump(origins=origin.url, top={"remote": [{"url": origin.url, "connections": 2}]}):
        await world.until()
    assert len(origin.asked) < 8


async def test_a_transfer_below_the_least_speed_is_a_stall(world, origin):
    origin.answer = trickle
    origin.announce("slow", content=bytes(100_000))
    async with world.pump(origins=origin.url, top={"remote": [{"url": origin.url, "timeout": 1}]}):
        await eventually_async(lambda: any("bytes a second" in e.detail for e in world.of_kind(Kind.RETRY)))


async def test_a_slow_origin_holds_up_no_other(world, origin, monkeypatch):
    monkeypatch.setattr(scheduler, "SLOW_ALONE", 0.2)
    origin.announce(*names("f", 1000))
    world.post("healthy")
    remotes = {"remote": [{"url": origin.url, "rate": 1}]}
    async with world.pump(origins=[origin.url, world.feed.base_url], top=remotes):
        await eventually_async((world.data / "healthy").exists)
    assert len(origin.asked) < 100


@pytest.mark.parametrize("status", [500, 503])
async def test_a_run_of_bad_files_does_not_delay_the_good_ones(world, origin, status):
    async def broken_directory(request):
        return web.Response(status=status) if "bad" in request.path else None

    origin.answer = broken_directory
    origin.announce(*names("bad", 300), *names("good", 20))
    async with world.pump(origins=origin.url):
        await world.until(count=20)  # one probe for each bad file would take ten minutes


async def test_a_slow_first_byte_is_no_outage(world, origin, monkeypatch):
    monkeypatch.setattr(controller, "LONG", 0.2)
    origin.answer = lambda request: asyncio.sleep(2.6)
    origin.announce(*names("f", 8))
    async with world.pump(origins=origin.url):
        await world.until(count=8)
    assert not warnings(world)


async def test_polls_sends_and_their_probes_share_the_count_of_refused_logins(world, stack, monkeypatch):
    monkeypatch.setattr(logins, "PAUSES", (0, 0, 0))
    vsftpd = stack.enter_context(Vsftpd())
    (password := world.directory / "password").write_text("wrong")
    (vsftpd.directory / "in").mkdir()
    (vsftpd.directory / "in" / "polled").write_text("x")
    for name in names("f", 20):
        world.post(name)
    async with world.pump(
        source=[{"url": f"memory://in-{world.name}"}, {"poll": f"{vsftpd.url}in/", "every": 1, "settle": 0}],
        send={"url": f"{vsftpd.url}out"},
        top={"remote": [{"url": vsftpd.login_url, "password_file": password}]},
    ):
        await eventually_async(
            lambda: any("avoid a ban" in e.detail for e in world.of_kind(Kind.DISCONNECTED))
        )
        await world.until(Kind.OUTAGE)
        assert vsftpd.log.count('"PASS ') == 4
        password.write_text(vsftpd.password)
        await world.until(count=21)

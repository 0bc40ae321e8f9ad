"""The controller's decisions, on models of servers and with no clock, and the throttle around them."""

import asyncio
import time

import pytest

from pump.config.endpoint import Endpoint
from pump.connections.logins import LoginTries
from pump.errors import BusyError, LoginError, NotFoundError, OverloadError, ServerError
from pump.retry import delay_after
from pump.transfer.limits.rate import Bandwidth, FoundRate, Rate
from pump.transfer.limits.refusals import Reaction, Refusals
from pump.transfer.limits.ticket import LARGE, TICKET, Ticket
from pump.transfer.limits.width import Width
from pump.transfer.throttle import within

URL = "https://a.invalid"
PLACE = Endpoint.parse(f"{URL}/file")


def widths(width, seconds_at, rounds=300, now=0.0):
    """The width of each round of a backlog, at a server that takes so long to answer at each."""
    found = []
    for _ in range(rounds):
        found.append(size := width.size)
        began, now, width.is_wanted = now, now + seconds_at(size), True
        for _ in range(size):
            width.on_success(began, 0, now)
    return found


def usual(found):
    return max(set(found), key=found.count)


def test_the_width_grows_to_the_ceiling_while_throughput_rises():
    assert widths(Width(50), lambda size: 0.05, rounds=6) == [4, 8, 16, 32, 50, 50]


def test_the_width_stops_where_more_requests_only_queue():
    assert usual(widths(Width(64), lambda size: 0.1 * max(1, size / 8))) == 8


def test_the_width_shrinks_when_the_server_slows_under_it():
    width = Width(64)
    widths(width, lambda size: 0.1)
    assert usual(widths(width, lambda size: 0.1 * max(1, size / 8), now=100)) <= 16


def test_the_width_stays_when_answers_are_slower_for_another_reason():
    width = Width(64)
    widths(width, lambda size: 0.1)
    assert usual(widths(width, lambda size: 1, now=100)) == 64


def test_large_files_that_come_quickly_get_sixteen_connections():
    width = Width(64)
    for second in range(1, 20):
        width.bytes, width.is_wanted = width.size * 5_000_000, True
        width.on_tick(width.size, second)
    assert width.size == 16


def test_large_files_get_no_more_connections_than_raise_the_throughput():
    width, found = Width(64), []
    for second in range(1, 300):
        width.bytes, width.is_wanted = 500_000_000, True
        width.on_tick(width.size, second)
        found.append(width.size)
    assert usual(found) == 4


@pytest.mark.parametrize(("seconds", "load", "most"), [(0.01, 1.0, 16), (0.01, 0.3, 64), (0.05, 1.0, 64)])
def test_a_quick_server_gets_more_than_sixteen_only_while_pump_has_time_to_spare(seconds, load, most):
    rounds = []
    width = Width(64, cpu_time=lambda: len(rounds) * seconds * load)
    assert max(widths(width, lambda size: rounds.append(size) or seconds)) == most


def test_the_width_does_not_grow_without_a_backlog():
    width = Width(64)
    for second in range(100):
        width.on_success(second, 0, second + 0.05)
    assert width.size == 4


def test_a_refused_width_is_tried_again_ever_more_seldom():
    width, refusals = Width(64), 0
    for tick in range(6000):
        width.raise_limit(tick / 10)
        if width.limit > 4:
            width.on_refusal(4, tick / 10)
            refusals += 1
    assert 5 < refusals < 20


@pytest.mark.parametrize(("allowed", "burst"), [(0.5, 1), (5, 1), (50, 5), (50, 100), (500, 10)])
def test_a_limit_on_requests_is_found_with_few_refusals(allowed, burst):
    rate, now, tokens, passed, refused, in_a_row = FoundRate(), 0.0, burst, 0, 0, 0
    while now < 300:
        before, now = now, max(rate.next_at, now + 0.001)
        rate.book(now)
        tokens = min(burst, tokens + allowed * (now - before))
        if tokens >= 1:
            tokens, passed, in_a_row = tokens - 1, passed + 1, 0
            rate.on_success(was_spaced=True)
        else:
            refused, in_a_row = refused + 1, in_a_row + 1
            rate.on_refusal(now, in_a_row)
    assert passed > 0.8 * allowed * 300
    assert refused < 0.2 * passed


def test_a_given_rate_holds_even_after_a_rest():
    rate = Rate(4)
    assert [rate.book(100) for _ in range(3)] == pytest.approx([100, 100.25, 100.5], abs=0.005)


async def test_bytes_keep_to_the_bandwidth():
    bandwidth, began = Bandwidth(1_000_000), time.monotonic()
    for _ in range(4):
        await bandwidth.take(100_000)
    assert time.monotonic() - began > 0.29


def test_a_few_503s_at_any_load_are_not_taken_for_a_limit():
    refusals = Refusals(width := Width(64), FoundRate())
    for number in range(1, 2000):
        if number % 20:
            refusals.on_success(number, was_spaced=False)
        else:
            assert refusals.react(OverloadError(), number, 7, number, was_spaced=False) is Reaction.DEFER
    assert width.limit == 64


def test_429s_with_no_time_close_the_remote_for_ever_longer():
    refusals, now, asked = Refusals(Width(64), FoundRate()), 0.0, 0
    while now < 65:
        assert refusals.react(BusyError("429"), 0, 0, now, was_spaced=False) is Reaction.CLOSE
        now, asked = refusals.closed_until, asked + 1
    assert asked <= 7


def test_a_refused_login_is_tried_four_times_in_any_ten_minutes():
    tries = []
    for now in range(10_000, 13_600):
        if not LoginTries.read(LoginTries(tuple(tries)).pack(), now).wait(now):
            tries.append(now)
    assert len(tries) > 8
    assert all(fifth - first > 600 for first, fifth in zip(tries, tries[4:], strict=False))


def test_only_a_missing_file_waits_up_to_an_hour():
    assert 2700 <= delay_after(NotFoundError(), 20) <= 3600
    assert delay_after(ServerError(), 20) <= 300


async def test_a_published_limit_covers_the_whole_host_unless_a_remote_sets_a_rate(connect):
    """Only the throttles are made: no request is."""
    host = "nomads.ncep.noaa.gov"
    clients = connect({"url": f"https://{host}/a", "timeout": 5}, {"url": f"https://{host}/b", "rate": 7})
    urls = f"https://{host}/a/1", f"http://{host.upper()}/1", f"https://{host}/b/1"
    one, other, own = (clients.throttle(Endpoint.parse(url)).controller._rate for url in urls)
    assert one is other
    assert 0 < one.per_second < 2
    assert own.per_second == 7


async def hold(throttle, started, name, until, **ticket):
    TICKET.set(Ticket(**ticket))
    async with throttle:
        started.append(name)
        await until.wait()


async def test_connections_is_a_ceiling_and_the_urgent_go_first(connect):
    throttle, started, end = connect({"url": URL, "connections": 3}).throttle(PLACE), [], asyncio.Event()
    async with asyncio.TaskGroup() as group:
        for number in range(6):
            group.create_task(hold(throttle, started, number, end, priority=number == 5))
        await asyncio.sleep(0)
        assert started == [0, 1, 2]
        assert throttle.spare() is None
        end.set()
    assert started == [0, 1, 2, 5, 3, 4]


async def test_large_files_leave_a_slot_where_there_are_small_ones(connect):
    throttle, started, end = connect({"url": URL, "connections": 3}).throttle(PLACE), [], asyncio.Event()
    async with asyncio.TaskGroup() as group:
        end.set()
        await hold(throttle, [], "earlier", end, size=1)
        end.clear()
        for name in "a", "b", "c", "small":
            group.create_task(hold(throttle, started, name, end, size=1 if name == "small" else LARGE))
        await asyncio.sleep(0)
        assert started == ["a", "b", "small"]
        end.set()


async def test_retry_after_turns_away_every_request_to_the_remote(connect):
    clients = connect()
    with pytest.raises(BusyError):
        async with clients.throttle(PLACE):
            raise BusyError("429", retry_after=3600)
    with pytest.raises(BusyError, match="429") as raised:
        async with clients.renewed(clients.remotes).throttle(Endpoint.parse(f"{URL}/other")):
            pytest.fail("it was asked")
    assert raised.value.retry_after > 3500


async def test_an_ftp_login_that_is_refused_beside_a_working_one_is_a_limit(connect):
    throttle, running = connect().throttle(Endpoint.parse("ftp://me:right@a.invalid/")), set()

    async def transfer():
        if len(running) == 2:
            raise LoginError("530")
        running.add(task := asyncio.current_task())
        await asyncio.sleep(0.01)
        running.remove(task)

    await asyncio.gather(*(within(throttle, transfer) for _ in range(20)))
    assert throttle.controller.width.limit == 2

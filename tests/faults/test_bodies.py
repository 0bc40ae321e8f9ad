"""Answers that are not the file, or never end, for announcements with no checksum."""

import asyncio
import contextlib
import gzip
import os
import resource
import types

import pytest

from pump import Announcement, Kind
from pump.service.pump import runtime_of
from pump.sources.directory import poll
from pump.transfer import descriptors
from tests.faults.origin import Origin, altered, endless, status, unframed
from tests.faults.test_disks import MEBIBYTE, Disk
from tests.flow.conftest import identity, world  # noqa: F401
from tests.support.feed import File, listing
from tests.support.waiting import eventually_async

DATA = os.urandom(100_000)
PAGE = b"<!DOCTYPE html><html>Back soon</html>"
GZIP = b"Content-Encoding: gzip\r\n"


@pytest.fixture
def site(world, origin):  # noqa: F811
    """The embedded pump's world, with its files served by the origin that misbehaves."""

    def offer(name, content=DATA, url=origin.url, **fields):
        world.announce(
            world.feed.write(name, content), baseUrl=url, **{"size": None, "identity": None} | fields
        )

    def offer_with_fault(name, fault, content=DATA, **fields):
        origin.faults[name] = fault
        offer(name, content, **fields)

    world.offer, world.offer_with_fault = offer, offer_with_fault
    return world


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (unframed(lambda content: content[:50_000], reset=True), "broke off"),
        (altered(lambda content: PAGE, Content_Type="text/html"), "an HTML page"),
        (altered(lambda content: PAGE + b" " * 400_000), "an HTML page"),
        (altered(lambda content: b"<Error><Code>SlowDown</Code></Error>"), "an XML error"),
    ],
    ids=["reset", "page", "large unlabelled page", "xml error"],
)
async def test_what_is_not_the_file_never_lands_and_the_file_follows(site, origin, fault, cause):
    site.offer_with_fault("a.grib2", fault)
    async with site.pump(origins=origin.url):
        await eventually_async(lambda: any(cause in event.detail for event in site.of_kind(Kind.RETRY)))
        assert not (site.data / "a.grib2").exists()
        origin.faults.clear()
        await site.until()
    assert (site.data / "a.grib2").read_bytes() == DATA


async def test_a_page_is_refused_on_other_transports_too(site):
    site.offer("a.grib2", PAGE, url=site.feed.base_url)
    async with site.pump():
        [retry, *_] = await site.until(Kind.RETRY)
    assert "an HTML page" in retry.detail


async def test_wanted_pages_and_mislabelled_data_arrive(site, origin):
    site.offer_with_fault("a.html", altered(bytes, Content_Type="text/html"), PAGE)
    site.offer_with_fault("a.csv", altered(bytes, Content_Type="text/html"), b"1,2\n")
    site.offer("vouched.csv", PAGE, identity=identity(PAGE))
    site.offer("bulletin", PAGE, contentType="text/html")
    async with site.pump(origins=origin.url):
        await site.until(count=4)


@pytest.mark.parametrize("proof", [{"size": 5}, {"identity": identity(b"whole")}], ids=["size", "checksum"])
async def test_a_reset_after_the_whole_file_does_no_harm_if_the_announcement_proves_it(site, origin, proof):
    site.offer_with_fault("a", unframed(reset=True), b"whole", **proof)
    async with site.pump(origins=origin.url):
        await site.until()
    assert origin.asked["a"] == 1


async def test_pages_for_several_files_pause_the_origin_as_500s_do(site, origin):
    for name in "abc":
        site.offer_with_fault(name, status(200))
    async with site.pump(origins=origin.url):
        await eventually_async(lambda: any("HTML" in e.detail for e in site.of_kind(Kind.ORIGIN_PAUSED)))
        origin.faults.clear()
        await site.until(count=3)


async def test_a_page_never_completes_a_set(site, origin):
    site.feed.write("run_2.grib2", DATA)
    origin.faults["run_2.grib2"] = status(200)
    site.offer("run_1.grib2")
    members = {"match": r"(?P<key>run)_(?P<n>\d)\.grib2$", "key": ["key"], "members": {"n": "1..2"}}
    top = {
        "set": {"name": "s", "quiet": 0.2, "fetch_missing": origin.url + "{key}_{n}.grib2"} | members,
        "task": {"name": "t", "command": ["touch", str(site.directory / "ran")], "after": ["s:complete"]},
    }
    async with site.pump(origins=origin.url, top=top):
        await site.until(Kind.RETRY, 2)
        assert not (site.directory / "ran").exists()
        origin.faults.clear()
        await eventually_async((site.directory / "ran").exists)
    assert (site.data / "run_2.grib2").read_bytes() == DATA


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (endless(DATA), "max_unknown_size"),
        (endless(gzip.compress(bytes(MEBIBYTE)), GZIP), "max_unknown_size"),
        (endless(gzip.compress(b"") * 100, GZIP), "holds no data"),
        (endless(DATA, b"Content-Length: %d\r\n" % 2**62), "the whole disk"),
    ],
    ids=["plain", "gzip bomb", "empty gzip", "huge length"],
)
async def test_a_body_without_end_is_tried_once(site, origin, fault, cause):
    site.offer_with_fault("endless", fault)
    site.offer("with a length", bytes(2 * MEBIBYTE))
    async with site.pump(origins=origin.url, max_unknown_size="1MiB"):
        [dead] = await site.until(Kind.DEAD)
        await site.until()
    assert cause in dead.detail
    assert (origin.asked["endless"], os.listdir(site.data)) == (1, ["with a length"])


def test_a_body_of_unknown_size_never_fills_a_disk_and_waits_if_other_files_have(rig, origin, stack):
    disk = Disk(rig.directory, stack)
    pump = rig.start(wrapper=disk.wrapper, seen_at=disk.path / "data", data="disk/data")
    origin.faults |= {"endless": endless(DATA), "large": unframed()}
    rig.announce([File.of("endless", b"")], size=None, identity=None)
    pump.wait_for_log("dead .*endless.*over half of the disk")
    assert "No space left" not in pump.log

    (disk.path / "filler").write_bytes(bytes(18 * MEBIBYTE))
    rig.offer([rig.write("large", bytes(8 * MEBIBYTE))], size=None, identity=None)
    pump.wait_for_log("large.*No space left.*the file needs")
    assert origin.asked["large"] == 1
    disk.free()
    rig.finish(dead=1)


async def test_connections_stay_within_the_open_files_limit(site, origin, stack, monkeypatch):
    monkeypatch.setattr(descriptors.resource, "getrlimit", lambda kind: (12, 12))
    origins = [stack.enter_context(Origin(origin.directory)) for _ in range(8)]
    ports, counts = {f"{each.server_port:04X}" for each in origins}, []

    def count_connections(request, content):
        with open("/proc/net/tcp") as table:
            rows = {tuple(row.split()[1:4]) for row in table}
        counts.append(sum(peer[-4:] in ports and state == "01" for _, peer, state in rows))
        request.answer(content)

    for number in range(48):
        origins[number % 8].faults[f"{number}"] = count_connections
        site.offer(f"{number}", b"x", url=origins[number % 8].url)
    async with site.pump(origins=[each.url for each in origins]):
        await site.until(count=48)
    assert max(counts) <= 8  # 4 at any moment, but the table is not read in one moment


async def test_stalled_servers_leave_slots_for_others():
    slots = descriptors.Slots(6)
    async with asyncio.timeout(30):
        stalled = [asyncio.create_task(slots.acquire(server)) for server in "ab" * 8]
        await asyncio.sleep(0)
        await slots.acquire("healthy")
        second = asyncio.create_task(slots.acquire("healthy"))
        await asyncio.sleep(0)
        assert (sum(task.done() for task in stalled), second.done()) == (5, False)
        slots.release("healthy")
        await second
    for task in stalled:
        task.cancel()


async def test_a_lack_of_descriptors_is_held_against_no_origin_or_item(site, origin, caplog):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    async with site.pump(origins=[origin.url, site.feed.base_url]) as pump:
        site.offer_with_fault("first", unframed())  # it loads the libraries, and leaves no connection
        await site.until()
        site.feed.write("a", DATA)
        with contextlib.ExitStack() as stack:
            stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
            resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
            await pump.announce(Announcement(base_url=origin.url, rel_path="a"))
            await eventually_async(lambda: "file descriptors" in caplog.text)
        await site.until(count=2)
    assert listing(site.data) == {"first", "a"}
    assert site.of_kind(Kind.RETRY) + site.of_kind(Kind.ORIGIN_PAUSED) == []


async def test_requests_that_were_queued_obey_retry_after(site, origin):
    for name in "abcd":
        site.offer_with_fault(name, status(429, Retry_After="3600"))
    top = {"remote": {"url": origin.url, "rate": 2}}
    async with site.pump(origins=origin.url, top=top) as pump:
        await site.until(Kind.RETRY)
        await eventually_async(lambda: not runtime_of(pump).pipelines["f"]._claims.active)
    assert origin.asked.total() < 4


async def test_a_poll_obeys_retry_after(site, origin, monkeypatch):
    waits = []

    async def sleep(seconds):
        waits.append(seconds)
        await asyncio.sleep(seconds)

    monkeypatch.setattr(poll, "asyncio", types.SimpleNamespace(**vars(asyncio) | {"sleep": sleep}))
    origin.faults[""] = status(429, Retry_After="3600")
    async with site.pump(source={"poll": origin.url, "every": 1}):
        await eventually_async(lambda: len(waits) > 1)
    assert 3500 < waits[1] <= 3600

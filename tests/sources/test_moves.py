"""delete_at_origin, dated polls, and files that are replaced too often to settle."""

import asyncio
import os
import time

import pytest
from pydantic import ValidationError

from pump import Flow, Kind, Settings
from pump.config.outputs import Send
from pump.config.sources import PollSettings
from pump.errors import SettingsError
from pump.service.checks.preflight import preflight
from pump.sources.directory.tracker import ChangeTracker, EntryStat, EntryType, Listing
from tests.servers import odd
from tests.sources.support import EVERYTHING, OLD, snapshot, write
from tests.support.waiting import eventually_async

QUICKLY = {"every": "50ms", "settle": "50ms"}
DAY = 86_400
everywhere = pytest.mark.parametrize("kind", ["watch", "file", "sftp", "ftp", "s3"])


@pytest.fixture
def scheme(kind):
    return "file" if kind == "watch" else kind


@pytest.fixture
def moving(site, place, kind):
    def moving(*hooks, marker=None, **flow):
        source = (
            {"watch": place.directory, "settle": "50ms"}
            if kind == "watch"
            else {"poll": place.base, **QUICKLY}
        )
        source["marker"] = marker
        return site.pump(*hooks, source=source, remote=place.remote, delete_at_origin=True, **flow)

    return moving


@everywhere
async def test_a_move_deletes_what_has_arrived_and_is_no_removal(site, place, moving):
    place.put("d/a.csv", b"one")
    place.put("rejected", b"stays")
    async with moving(operations=EVERYTHING, mask={"accept": "csv$"}):
        await site.until()
        assert place.contents() == {"rejected": b"stays"}
        for count in (2, 3):  # the same bytes again are moved again
            await asyncio.sleep(1.01 if hasattr(place, "store") else 0)  # S3 sets its own time, in seconds
            place.put("d/a.csv", b"one", OLD + count)
            await site.until(count=count)
        assert place.contents() == {"rejected": b"stays"}
        place.put("last.csv", b"")
        await site.until(count=4)
    assert snapshot(site.data) == {"d": None, "d/a.csv": b"one", "last.csv": b""}
    assert not site.of_kind(Kind.DISCONNECTED)


@everywhere
async def test_only_the_delivered_version_is_deleted_and_only_after_every_step(site, place, moving):
    seen = []

    class Hook:
        def after_work(self, item):
            seen.append((item.path.read_bytes(), place.contents()))
            if len(seen) == 1:
                raise ValueError("not yet")
            if len(seen) == 2:
                place.put("a", b"two", OLD + 9)

    place.put("a", b"one")
    async with moving(Hook()):
        await site.until(count=2)
    assert seen == [(version, {"a": version}) for version in (b"one", b"one", b"two")]
    assert (place.contents(), snapshot(site.data)) == ({}, {"a": b"two"})


@pytest.mark.parametrize("kind", ["watch", "sftp"])
async def test_the_marker_goes_with_its_file(site, place, moving):
    place.put("a", b"one")
    place.put("a.done", b"")
    async with moving(marker=".done"):
        await site.until()
    assert place.contents() == {}


@pytest.mark.parametrize("kind", ["watch"])
async def test_the_origins_file_stays_if_a_step_has_taken_the_copy(site, place, moving):
    class Hook:
        def after_work(self, item):
            item.path.unlink()

    place.put("a", b"one")
    async with moving(Hook()):
        await site.until(Kind.RETRY, saying="the origin's file stays")
    assert place.contents() == {"a": b"one"}


async def test_a_watched_file_is_moved_by_a_send(site):
    write(site.inbox / "a")
    async with site.watching(download=False, send={"url": f"file://{site.data}"}, delete_at_origin=True):
        await site.until()
    assert (snapshot(site.inbox), snapshot(site.data)) == ({}, {"a": b"content"})


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"download": False}, "no copy"),
        ({"discard": True}, "no copy"),
        ({"select": ":TMP:"}, "no whole copy"),
        ({"verify": "none"}, "cannot tell"),
        ({"mirror": False}, "one path"),
        ({"mirror": False, "flatten": "_"}, "one path"),
        ({"unpack": True}, "one path"),
        ({"mask": [{"accept": "x$", "filename": "{name}.txt"}, {"accept": ".*"}]}, "one directory"),
        ({"mask": [{"accept": "x$", "directory": "/d/x"}, {"accept": ".*"}]}, "lies in another"),
        ({"mask": [{"accept": "x$", "directory": "/d/{now:%Y}"}, {"accept": ".*"}]}, "lies in another"),
        ({"strip": 1}, "one path"),
        ({"filename": "latest"}, "filename"),
        ({"publish": {"url": "memory://x"}}, "base_url"),
        ({"source": {"poll": "https://example.org/"}}, "cannot delete over https"),
        ({"source": {"url": "memory://x"}}, "watched or polled"),
    ],
)
def test_a_move_that_could_lose_a_file_is_refused(keys, cause):
    with pytest.raises(ValidationError, match=f"delete_at_origin.*{cause}"):
        Flow(**{"name": "f", "directory": "/d", "source": {"watch": "/in"}, "delete_at_origin": True} | keys)


def test_a_move_from_a_place_that_another_flow_reads_is_refused(tmp_path):
    mover = {"name": "a", "directory": "/a", "source": {"poll": "ftp://host/in"}, "delete_at_origin": True}
    reader = {"name": "b", "directory": "/b", "source": {"poll": "ftp://host/in/{time:%Y}/"}}
    with pytest.raises(SettingsError, match=r'delete_at_origin .* flow "b" reads'):
        preflight(Settings(state=tmp_path, flow=[mover, reader]))


@pytest.mark.parametrize("temporary", [True, ".part", "../{name}", "/tmp/{name}", "{name}.{x}", "{name}/x"])
def test_a_temporary_name_must_hold_the_name_and_stay_in_place(temporary):
    with pytest.raises(ValidationError, match="name"):
        Send(url="ftp://host/", temporary=temporary)


def test_time_fields_name_the_present_directories():
    def directories(url, **keys):
        return PollSettings(poll=f"https://host/x/{url}", **keys).directories(OLD, OLD)

    assert directories("run.{time:%Y%m%d}") == ["run.20010908/", "run.20010909/"]
    assert directories("{time:%d00}/{time:%H}/a b", look_back="2h") == [
        "0800/23/a b/",
        "0900/00/a b/",
        "0900/01/a b/",
    ]
    assert directories("{time[-1d]:%j}/", look_back=0) == ["251/"]
    assert directories("{time:%Y-%m}/") == ["2001-09/"]


@pytest.mark.parametrize(
    "url", ["host/{time}/", "host/{time:%S}/", "host/{date:%Y}/", "{time:%Y}.host/", "h/{time:%Y"]
)
def test_a_wrong_time_field_is_refused(url):
    with pytest.raises(ValidationError, match="time"):
        PollSettings(poll=f"https://{url}")


async def test_a_dated_poll_catches_up_and_a_day_that_leaves_is_not_removed(site, monkeypatch):
    www, today, now = site.directory / "www", time.time(), PollSettings.directories
    days = {n: time.strftime("run.%Y%m%d", time.gmtime(today + n * DAY)) for n in range(-3, 5)}
    shift = 0

    def directories(self, since, until):
        """Whatever is asked about after the pump's first run is that many days later."""
        return now(self, today + shift * DAY * (since > stopped), today + shift * DAY)

    monkeypatch.setattr(PollSettings, "directories", directories)
    stopped = float("inf")
    for n in (-3, -1):
        write(www / days[n] / "a", mtime=OLD)
    async with odd.OddWeb(www) as server:
        flow = {"source": {"poll": server.url + "run.{time:%Y%m%d}/", **QUICKLY}, "operations": EVERYTHING}
        async with site.pump(**flow):
            await site.until()
        stopped, shift = time.time(), 4
        for n in (1, 4):
            write(www / days[n] / "a", mtime=OLD)
        async with site.pump(**flow):
            await site.until(count=3)
            server.requests.clear()
            await eventually_async(lambda: server.paths("GET").count(f"/{days[4]}/") > 6)
            assert set(server.paths("GET")[-4:]) == {f"/{days[n]}/" for n in (3, 4)}
    assert {path for path, data in snapshot(site.data).items() if data} == {
        f"{days[n]}/a" for n in (-1, 1, 4)
    }
    assert len(site.announced()) == 3
    assert not site.of_kind(Kind.ALARM)


async def test_a_watched_file_that_is_replaced_more_often_than_settle_is_delivered(site):
    def replace():
        os.replace(write(site.directory / "next", os.urandom(100)), site.inbox / "latest")
        return site.of_kind(Kind.DELIVERED)

    async def keep_replacing():
        while not replace():
            await asyncio.sleep(0.2)

    async with site.watching(watch={"settle": "1s"}), asyncio.timeout(60):
        await keep_replacing()
    assert len((site.data / "latest").read_bytes()) == 100


@pytest.mark.parametrize(
    ("growth", "inodes", "given"), [(0, False, True), (1, False, False), (1, True, True)]
)
def test_a_busy_file_is_told_from_a_growing_one(growth, inodes, given):
    tracker, changes = ChangeTracker({}, 30, files_settle=True, renames=False), []
    for second in range(0, 200, 10):
        stat = EntryStat(EntryType.FILE, 5 + growth * second, second, inode=second + 1 if inodes else None)
        for now in (second, second + 3):
            changes += tracker.compare(Listing({"a": stat}), now, now)
    assert bool(changes) == given

"""Files with different local paths that the settings would send to one remote path."""

# ruff: noqa: F811

import pytest

from pump import Announcement, Kind, Operation, Pump, Settings
from pump.flow.steps import owners
from pump.service.reload import must_restart
from tests.sources.conftest import site  # noqa: F401
from tests.sources.support import EVERYTHING, snapshot, write


@pytest.fixture(params=["sqlite", "postgresql"])
def start(request, site, stack):
    """`start(flow, ...)` is a pump whose flows send to `out`, unless they say otherwise."""
    journal = request.getfixturevalue("database").url if request.param == "postgresql" else None

    def start(*flows):
        common = {"send": {"url": f"file://{site.directory}/out"}, "operations": EVERYTHING}
        flows = [{"name": f"f{number}"} | common | flow for number, flow in enumerate(flows)]
        pump = Pump(Settings(state=site.directory / "state", journal=journal, flow=flows))
        stack.enter_context(pump.events.listening(site.events.append))
        return pump

    return start


on_sqlite = pytest.mark.parametrize("start", ["sqlite"], indirect=True)


def two_masks(site, first="one", second="two"):
    masks = {"//one": first, "//two": second}
    return {"mask": [{"accept": key, "directory": site.directory / to} for key, to in masks.items()]}


async def offer(pump, server, content=None, path="a", flow="f0"):
    how = {"content": content} if content else {"operation": Operation.REMOVE}
    await pump.announce(Announcement(base_url=f"https://{server}.example/", rel_path=path, **how), flow=flow)


def sent(site):
    return {path: what for path, what in snapshot(site.directory / "out").items() if what}


@on_sqlite
@pytest.mark.parametrize("how", ["masks", "nested masks", "mask outside", "discard", "flows", "nested URLs"])
async def test_the_later_file_is_dead_with_the_reason_and_others_keep_their_paths(site, start, how):
    here, out = site.directory, f"file://{site.directory}/out"
    flows = {
        "masks": [two_masks(site)],
        "nested masks": [two_masks(site, "one", "one/two")],
        "mask outside": [two_masks(site) | {"directory": here / "one"}],
        "discard": [two_masks(site) | {"discard": True}],
        "flows": [{"directory": here / "one"}, {"directory": here / "two", "send": {"url": f"{out}/"}}],
        "nested URLs": [
            {"directory": here / "one"},
            {"directory": here / "two", "send": {"url": f"{out}/d"}},
        ],
    }[how]
    last, folder = f"f{len(flows) - 1}", "" if how == "nested URLs" else "d/"
    async with start(*(flow | {"operations": "create"} for flow in flows)) as pump:
        await offer(pump, "one", b"first", "d/a")
        await site.until()
        await offer(pump, "two", b"second", f"{folder}a", last)
        await offer(pump, "two", b"other", f"{folder}b", last)
        [dead] = await site.until(Kind.DEAD)
        await site.until(count=2)
    assert f"two/{folder}a would overwrite {here}/one/d/a" in dead.detail
    assert sent(site) == {"d/a": b"first", "d/b": b"other"}


async def test_only_the_owner_replaces_or_removes_its_file_and_then_the_path_is_free(site, start):
    async with start(two_masks(site)) as pump:
        await offer(pump, "one", b"first")
        await site.until()
    async with start(two_masks(site)) as pump:
        for count, (server, content, there) in enumerate(
            [("two", None, b"first"), ("one", b"newer", b"newer"), ("one", None, None), ("two", b"2", b"2")],
            2,
        ):
            await offer(pump, server, content)
            await site.until(count=count)
            assert sent(site).get("a") == there


@on_sqlite
async def test_watched_directories_do_not_overwrite_each_other(site, start):
    first, second = write(site.inbox / "a", b"first").parent, site.directory / "second"
    second.mkdir()
    async with start(
        {"download": False, "source": [{"watch": d, "settle": "50ms"} for d in (first, second)]}
    ):
        await site.until()
        write(second / "a", b"second")
        await site.until(Kind.DEAD, saying="would overwrite")
    assert sent(site) == {"a": b"first"}


@on_sqlite
async def test_a_file_follows_an_edit_of_its_directory(site, start):
    for count, directory in enumerate(["one", "moved"], 1):
        async with start(two_masks(site, directory)) as pump:
            await offer(pump, "one", directory.encode())
            await site.until(count=count)
    assert sent(site) == {"a": b"moved"}


async def test_an_owner_is_forgotten_only_when_its_time_is_up_and_its_file_is_gone(site, start, monkeypatch):
    monkeypatch.setattr(owners, "PRUNE_EVERY", 1)
    async with start(two_masks(site) | {"remember": 0}) as pump:
        for name in "kept", "gone":
            await offer(pump, "one", b"first", name)
        await site.until(count=2)
        (site.directory / "one/gone").unlink()
        for name in "kept", "gone":
            await offer(pump, "two", b"second", name)
        await site.until(count=3)
        await site.until(Kind.DEAD)
    assert sent(site) == {"kept": b"first", "gone": b"second"}


@on_sqlite
async def test_a_lone_pump_whose_files_cannot_meet_records_nothing(site, start, monkeypatch):
    monkeypatch.delattr("pump.journal.outputs.sends.SendFence")
    monkeypatch.delattr("pump.journal.outputs.remote_paths.RemotePaths.take")
    async with start(two_masks(site, "data/one", "data/two") | {"directory": site.data}) as pump:
        for server in "one", "two":
            await offer(pump, server, server.encode())
        await site.until(count=2)
    assert sent(site) == {"one/a": b"one", "two/a": b"two"}


@on_sqlite
@pytest.mark.parametrize("second", [b"first", b"second"])
async def test_one_name_in_two_watched_directories_is_two_files(site, start, second):
    files = [write(site.inbox / "a", b"first"), write(site.directory / "second/a", second)]
    sources = [{"watch": file.parent, "settle": "50ms"} for file in files]
    async with start({"download": False, "source": sources}):
        await site.until(Kind.DEAD, saying="would overwrite")
        await site.until()
    assert not site.of_kind(Kind.SUPERSEDED)


def test_a_flow_restarts_when_another_begins_to_send_to_its_destination(tmp_path):
    flows = [{"name": n, "directory": tmp_path / n, "send": {"url": "file:///out"}} for n in "ab"]
    old, new = (Settings(state=tmp_path / "state", flow=flows[:count]) for count in (1, 2))
    assert must_restart(new.flow[0], old, new)
    assert not must_restart(new.flow[0], new, new)

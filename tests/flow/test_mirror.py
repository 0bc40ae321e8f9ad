"""Removals, renames, links and directories.

To try more random trees: PUMP_TEST_SEEDS="$(seq 50)" pytest tests/flow/test_mirror.py -k random
"""

import asyncio
import contextlib
import hashlib
import os
import random
import shutil
import time

import pytest

from pump import Announcement, Checksum, Kind, Operation
from pump.flow.mirror.renames import old_half
from tests.sources.conftest import *  # noqa: F403
from tests.sources.support import EVERYTHING, OLD, snapshot, write
from tests.support.process import PumpProcess

SEEDS = [int(seed) for seed in os.environ.get("PUMP_TEST_SEEDS", "1").split()]
SUM = Checksum("sha512", hashlib.sha512(b"content").digest())


@pytest.fixture
def say(site):
    """`say("remove", "a")` makes an announcement from an origin that serves the inbox."""

    def say(operation, path, **fields):
        base = f"file://{site.inbox}"
        return Announcement(base_url=base, rel_path=path, operation=Operation(operation), **fields)

    return say


@pytest.fixture
def mirror(site):
    return lambda *hooks, **flow: site.pump(
        *hooks, **{"operations": EVERYTHING, "origins": f"file://{site.inbox}"} | flow
    )


class Delay:
    """Holds the first item back until the test lets it go."""

    def __init__(self):
        self.holding, self.go = asyncio.Event(), asyncio.Event()

    async def after_accept(self, item):
        if not self.holding.is_set():
            self.holding.set()
            await self.go.wait()


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("pump.flow.mirror.ordering.PAUSES", ())


@pytest.mark.usefixtures("impatient")
@pytest.mark.parametrize(
    "facts", [{"checksum": SUM}, {"size": 7, "mtime": OLD}, {}], ids=["checksum", "mtime", "nothing"]
)
async def test_a_rename_waits_for_a_delayed_file_and_needs_no_origin(site, say, mirror, facts):
    write(site.inbox / "tmp", mtime=OLD)
    async with mirror(delay := Delay()) as pump:
        await pump.announce(say("create", "tmp", **facts))
        await delay.holding.wait()
        await pump.announce(say("rename", "d/final", old_path="tmp", **facts))
        await site.until(Kind.RETRY, saying="must go first")
        delay.go.set()
        await site.until_holding({"d": None, "d/final": b"content"})


@pytest.mark.parametrize(
    "facts", [{"checksum": SUM}, {"mtime": OLD}, {}], ids=["checksum", "mtime", "nothing"]
)
async def test_a_rename_does_not_take_an_outdated_file(site, say, mirror, facts):
    write(site.data / "tmp", b"CONTENT")
    write(site.inbox / "final")
    async with mirror() as pump:
        await pump.announce(say("rename", "final", old_path="tmp", **facts))
        await site.until_holding({"final": b"content"})


async def test_a_flow_that_obeys_no_renames_still_gets_the_file_and_removes_nothing(site, say, mirror):
    write(site.data / "tmp")
    write(site.inbox / "final")
    async with mirror(operations="create") as pump:
        await pump.announce(say("rename", "final", old_path="tmp"), say("remove", "tmp"))
        await site.until()
    assert snapshot(site.data) == {"tmp": b"content", "final": b"content"}


async def test_links_and_directories_are_renamed(site, say, mirror):
    write(site.data / "d" / "s" / "a")
    (site.data / "l").symlink_to("d")
    async with mirror() as pump:
        await pump.announce(
            say("rename", "e", old_path="d", renames_directory=True),
            say("rename", "m", old_path="l", link_target="d"),
            say("rename", "e/s/b", old_path="e/s/a", checksum=SUM),
        )
        await site.until_holding({"e": None, "e/s": None, "e/s/b": b"content", "m": "d"})


@pytest.mark.parametrize(
    ("base_url", "new", "old", "meant"),
    [
        ("https://h/", "a/new", "b/old", "b/old"),
        ("file:/srv/out", "a/new", "/srv/out/b/old", "b/old"),
        ("sftp://h/", "srv/out/a/new", "/srv/out/b/old", "srv/out/b/old"),
        ("https://h/", "a/b/new", "/srv/out/a/b/old", "a/b/old"),
        ("https://h/", "a/b/new", "/srv/out/a/c/old", "a/c/old"),
        ("https://h/", "a/new", "/srv/out/b/old", "srv/out/b/old"),
    ],
)
def test_an_absolute_old_path_is_made_relative(base_url, new, old, meant):
    rename = Announcement(base_url=base_url, rel_path=new, old_path=old, operation=Operation.RENAME)
    assert old_half(rename).removal.rel_path == meant


@pytest.mark.parametrize(("content", "left"), [(b"content", {}), (b"another", {"old": b"another"})])
async def test_a_guessed_old_name_goes_only_if_it_holds_the_renamed_file(site, say, mirror, content, left):
    write(site.data / "old", content)
    write(site.inbox / "new")
    async with mirror() as pump:
        await pump.announce(say("rename", "new", old_path="/srv/out/old", checksum=SUM))
        await (site.until(Kind.DECLINED) if left else site.until(count=2))
    assert snapshot(site.data) == {"new": b"content"} | left


@pytest.mark.usefixtures("impatient")
async def test_a_superseded_download_leaves_no_directory_behind(site, say, mirror):
    write(site.inbox / "d" / "e" / "a")
    async with mirror(delay := Delay()) as pump:
        await pump.announce(say("create", "d/e/a"))
        await delay.holding.wait()
        await pump.announce(say("remove", "d/e/a"), say("rmdir", "d/e"), say("rmdir", "d"))
        await site.until()
        delay.go.set()
        await site.until(Kind.SUPERSEDED)
        await site.until(count=3)
    assert snapshot(site.data) == {}


async def test_a_late_removal_does_not_follow_the_link_that_has_replaced_its_directory(site, say, mirror):
    write(site.data / "e" / "a")
    async with mirror() as pump:
        await pump.announce(say("link", "d", link_target="e"), say("remove", "d/a"))
        await site.until(Kind.DECLINED)
    assert snapshot(site.data) == {"d": "e", "e": None, "e/a": b"content"}


@pytest.mark.parametrize("target", ["d", "d/s", "missing", "file", "e"])
async def test_a_directory_that_becomes_a_link_is_mirrored_wherever_the_link_leads(site, target):
    sent = site.directory / "sent"
    for name in "d/s/a", "e/s/a", "file":
        write(site.inbox / name)
    async with site.watching(operations=EVERYTHING, send={"url": sent.as_uri()}):
        await site.until_holding(snapshot(site.inbox), sent)
        shutil.rmtree(site.inbox / "d")
        (site.inbox / "d").symlink_to(target)
        for copy in site.data, sent:
            await site.until_holding(snapshot(site.inbox), copy)
    assert not site.of_kind(Kind.ALARM)


async def test_what_was_below_a_link_to_itself_has_gone_already(site, say, mirror):
    async with mirror() as pump:
        await pump.announce(say("link", "d", link_target="d"))
        await site.until()
        await pump.announce(say("remove", "d/s/a"), say("rmdir", "d/s"))
        await site.until(count=3)
    assert snapshot(site.data) == {"d": "d"}


async def test_a_directory_that_holds_a_file_of_ours_is_never_removed(site, say, mirror):
    write(site.data / "d" / "ours")
    async with mirror() as pump:
        await pump.announce(say("rmdir", "d"))
        await site.until(Kind.RETRY, saying="not empty")
    assert (site.data / "d" / "ours").exists()


async def test_a_directory_that_is_stripped_is_not_mirrored(site, say, mirror):
    async with mirror(strip=1) as pump:
        verdicts = await pump.announce(say("mkdir", "top"), say("mkdir", "top/d"))
        await site.until()
    assert [verdict.kind for verdict in verdicts] == [Kind.SKIPPED, Kind.ACCEPTED]
    assert snapshot(site.data) == {"d": None}


@pytest.mark.parametrize(
    ("operation", "path", "fields"),
    [
        ("remove", "../outside/a", {}),
        ("remove", "door/a", {}),
        ("remove", "a", {"rename": "../outside/a"}),
        ("rmdir", "door/empty", {}),
        ("mkdir", "door/new", {}),
        ("create", "door/new", {"content": b"x"}),
        ("rename", "a", {"old_path": "../outside/a", "checksum": SUM}),
        ("rename", "a", {"old_path": "door/a", "checksum": SUM}),
        ("rename", "door/new", {"old_path": "d/s", "renames_directory": True}),
        ("rename", "e", {"old_path": "door/empty", "renames_directory": True}),
        ("rename", "s", {"old_path": "d/s", "renames_directory": True}),
        ("rename", "l", {"old_path": "m", "link_target": "../outside"}),
        ("link", "l", {"link_target": "../outside"}),
        ("link", "l", {"link_target": "../data/../outside"}),
        ("link", "l", {"link_target": "later/.."}),
        ("link", "l", {"link_target": "/"}),
        ("link", "l", {"link_target": "door/a"}),
        ("link", "door/l", {"link_target": "a"}),
    ],
)
async def test_nothing_reaches_out_of_the_directory(site, say, mirror, operation, path, fields):
    outside = write(site.directory / "outside" / "a").parent
    (outside / "empty").mkdir()
    write(site.data / "d" / "s" / "kept")
    (site.data / "d" / "s" / "top").symlink_to("../..")
    (site.data / "door").symlink_to(outside)
    before = snapshot(site.data)
    async with mirror() as pump:
        [verdict] = await pump.announce(say(operation, path, **fields))
        if verdict.kind is not Kind.REFUSED:
            await site.until(Kind.DEAD)
    assert snapshot(outside) == {"a": b"content", "empty": None}
    assert snapshot(site.data) == before


def change_at_random(root, chance):
    """Few names, so that each is in turn a file, a link and a directory."""

    def anywhere():
        directories = [path for path, what in sorted(snapshot(root).items()) if what is None]
        shallow = [path for path in directories if path.count("/") < 2]
        return root / chance.choice(["", *shallow]) / chance.choice(["a", "b", "c", "d é"])

    def clear(path):
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)

    path = anywhere()
    [action] = chance.choices(["write", "mkdir", "link", "remove", "rename"], [8, 5, 2, 2, 5])
    if action == "rename":
        with contextlib.suppress(OSError):
            path.rename(anywhere())
    elif action == "remove":
        clear(path)
    elif not (path.is_dir() and chance.random() < 0.8):
        if action != "write" or path.is_symlink() or path.is_dir():
            clear(path)
        if action == "write":
            content = chance.choice([b"", b"same", chance.randbytes(100), chance.randbytes(300_000)])
            write(path, content, chance.choice([None, OLD]))
        elif action == "link":
            path.symlink_to(chance.choice(["a", "b", "c/a"]))
        else:
            path.mkdir()


@pytest.mark.parametrize("seed", SEEDS)
def test_a_tree_changed_at_random_ends_identical_through_kills_at_both_ends(tmp_path, vhost, nginx, seed):
    chance, tree, copy = random.Random(seed), nginx.directory, tmp_path / "far" / "copy"
    vhost.declare_exchange("xs_tree")
    flow = f'[[flow]]\nname = "tree"\noperations = {EVERYTHING}\n'
    broker = f'url = "{vhost.url}"\nexchange = "xs_tree"\n'
    watching = f'download = false\n[[flow.source]]\nwatch = "{tree}"\nsettle = "50ms"\n'
    publishing = f'[[flow.publish]]\n{broker}base_url = "{nginx.url}"\n'
    subscribing = f'directory = "copy"\n[[flow.source]]\n{broker}queue = "q_tree"\n'
    sent = [tmp_path / "sent from near", tmp_path / "sent from far"]
    sending = [f'[[flow.send]]\nurl = "{directory.as_uri()}"' for directory in sent]
    near = PumpProcess(tmp_path / "near", flow + watching + publishing + sending[0])
    far = PumpProcess(copy.parent, flow + subscribing + sending[1])

    def alike():
        for directory in copy, *sent:
            differing = {path for path, _ in snapshot(directory).items() ^ snapshot(tree).items()}
            assert not differing, f"{directory} differs at {sorted(differing)}"
        return True

    vhost.bind("q_tree", "xs_tree", arguments={"x-expires": 7 * 86_400_000})
    with near, far:
        for number, victim in enumerate([near, far, near, far]):
            write(tree / "round", bytes([number]))
            far.eventually(lambda number=number: snapshot(copy).get("round") == bytes([number]))
            kill_at = chance.randrange(20, 50)
            for step in range(60):
                change_at_random(tree, chance)
                time.sleep(chance.choice([0, 0, 0, 0.01, 0.08]))  # uneven, so that only some changes settle
                if step == kill_at:
                    victim.kill()
            victim.start()
        far.eventually(alike)
        write(tree / "round", b"last")  # nothing that was still on its way may undo it
        far.eventually(alike)

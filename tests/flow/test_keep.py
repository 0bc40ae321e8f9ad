"""`keep` and `keep_size` delete what pump has landed and finished with, and nothing else."""

# ruff: noqa: F811

import asyncio
import gzip
import hashlib
import os
import shutil
import time

import pytest

from pump import Announcement, Kind, Reject
from pump.announcement import Checksum, Operation
from pump.errors import SettingsError
from pump.flow.keep.limits import Limits
from pump.flow.keep.sweep import Fate
from pump.item import FileUse, Step
from pump.journal import kept
from pump.service.checks.shared_directories import refuse_shared_deletions
from pump.service.commands.history import file_histories
from pump.service.commands.keep import apply_keep, preview_keep
from pump.service.commands.retries import move_items
from pump.service.pump import runtime_of
from tests.support.waiting import eventually_async
from tests.workflow.conftest import site  # noqa: F401

NOW = 'FLOW\nkeep = "1ms"\n'
LONG_AGO = 1_000_000_000


def present(site):
    return sorted(str(path.relative_to(site.data)) for path in site.data.rglob("*"))


async def sweep(site, command=apply_keep):
    """Make a pass as `pump keep` does, and return the fate of each file that was due."""
    await asyncio.sleep(0.002)
    flows = [Limits.of(flow) for flow in site.settings.flow if flow.has_keep]
    report = await site.run_command(command, flows=flows, limit=1000)
    return {os.path.relpath(each.path, site.data): each.fate for each in report.files}


async def land(site, *names, **fields):
    """One after the other, so that their order of arrival is known."""
    for name in names:
        count = len(site.seen(Kind.DELIVERED))
        await site.deliver(name, **fields)
        await site.sees(Kind.DELIVERED, count + 1)


def checksum(content):
    return Checksum("md5", hashlib.md5(content).digest())


def in_journal(site, work):
    return runtime_of(site.pump).context.journal.database.run(work)


@pytest.fixture(params=["sqlite", "postgresql"])
def top(request):
    return f'journal = "{request.getfixturevalue("database").url}"\n' if request.param != "sqlite" else ""


async def test_housekeeping_deletes_a_file_and_its_directories_and_why_tells_of_it(site):
    async with site.running('housekeeping = "50ms"\n' + NOW + "remember = 0"):
        await site.deliver("a/b/x.dat")
        [event] = await site.sees(Kind.DELETED)
        [story] = await site.run_command(file_histories, text="x.dat", flow=None, limit=5)
    assert present(site) == [] and site.data.is_dir()
    assert event.path == str(site.data / "a/b/x.dat")
    assert (story.outcome, story.events[-1].text) == ("deleted", "older than keep = 1ms")


async def test_age_counts_from_arrival_outlasts_remember_and_follows_an_edit(site, top):
    async with site.running(top + 'FLOW\nkeep = "1h"\nremember = 0') as pump:
        await land(site, "old.dat", mtime=LONG_AGO)
        await runtime_of(pump).prune()
        assert await sweep(site) == {}
        await pump.reload(site.configure(top + NOW))
        await site.sees(Kind.DELETED)
    assert present(site) == []


async def test_the_users_files_stay(site):
    site.write("data/own.dat")
    site.write("data/alike.dat", "x")
    async with site.running(NOW):
        await land(site, "alike.dat", checksum=checksum(b"x"))
        await land(site, "replaced.dat", "edited.dat", "linked.dat", "chmod.dat", "d/moved.dat")
        site.write("new", "y").replace(site.data / "replaced.dat")
        site.write("data/edited.dat", "longer")
        (site.data / "linked.dat").unlink()
        (site.data / "linked.dat").symlink_to("own.dat")
        (site.data / "chmod.dat").chmod(0o400)
        (site.data / "d").rename(site.directory / "outside")
        (site.data / "d").symlink_to(site.directory / "outside")
        fates = await sweep(site)
        assert [name for name, fate in fates.items() if fate is not Fate.FORGOTTEN] == ["chmod.dat"]
        assert await sweep(site) == {}
    assert present(site) == ["alike.dat", "d", "edited.dat", "linked.dat", "own.dat", "replaced.dat"]
    assert (site.directory / "outside/moved.dat").exists()


async def test_files_from_before_keep_was_set_stay_but_for_those_that_were_unfinished(site):
    class Hook:
        fails = True

        def after_work(self, item):
            if self.fails and item.rel_path == "late.dat":
                raise OSError("not yet")

    async with site.running("FLOW", hooks=[hook := Hook()]) as pump:
        await land(site, "early.dat")
        await site.deliver("late.dat")
        await site.sees(Kind.RETRY)
        assert await in_journal(site, lambda t: t.execute("SELECT 1 FROM kept")) == []
        await pump.reload(site.configure(NOW))
        hook.fails = False
        await site.sees(Kind.DELIVERED, 2)
        await sweep(site)
    assert present(site) == ["early.dat"]


async def test_a_file_that_is_replaced_while_its_last_step_waits_is_the_users(site, monkeypatch):
    class Hook:
        def after_work(self, item):
            item.path.write_text("worked on")

    async def fail_once(item):
        if not item.attempts:
            raise OSError("not yet")

    step = Step("last", fail_once, file=FileUse.NONE)
    monkeypatch.setattr("pump.workflow.Workflow.stages", lambda self, flow: [(step,)])
    async with site.running(NOW, hooks=[Hook()]):
        await site.deliver("x")
        await site.sees(Kind.RETRY)
        site.write("data/x", "the user's")
        await site.sees(Kind.DELIVERED)
        await sweep(site)
    assert present(site) == ["x"]


async def test_a_file_that_is_announced_again_is_still_pumps(site):
    async with site.running(NOW + 'duplicates = "keep"'):
        await land(site, "x.dat", "x.dat", checksum=checksum(b"x"))
        assert [event.size for event in site.seen(Kind.LANDED)] == [1, 0]
        assert await sweep(site) == {"x.dat": Fate.DELETED}


async def test_the_files_of_waiting_and_dead_items_stay(site):
    class Hook:
        def after_work(self, item):
            if item.rel_path == "waiting.dat":
                raise OSError("not yet")
            if item.rel_path == "declined.dat":
                raise Reject("no")

    task = 'tasks = ["t"]\n[[task]]\nname = "t"\nmatch = "dead"\ncommand = ["false"]\nattempts = 1\n'
    async with site.running(NOW + task, hooks=[Hook()]) as pump:
        await land(site, "updated.dat")
        (site.origin / "updated.dat").unlink()
        await pump.announce(Announcement(base_url=f"file://{site.origin}", rel_path="updated.dat", size=9))
        await site.deliver("waiting.dat", "dead.dat", "declined.dat")
        for kind in (Kind.RETRY, Kind.DEAD, Kind.DECLINED):
            await site.sees(kind)
        assert await sweep(site) == {"updated.dat": Fate.NEEDED, "declined.dat": Fate.DELETED}
    assert present(site) == ["dead.dat", "updated.dat", "waiting.dat"]


async def test_the_members_of_a_set_stay_until_the_jobs_that_follow_it_have_ended(site):
    workflow = """
        [[set]]
        name = "run"
        match = '(?P<run>\\d+)_(?P<part>[ab])'
        key = ["run"]
        members = { part = ["a", "b"] }
        [[task]]
        name = "model"
        after = "run:complete"
        command = ["./gate", "{run}"]
    """
    async with site.running(NOW + workflow):
        await land(site, "00_a", "06_a", "other")
        assert await sweep(site) == {"00_a": Fate.NEEDED, "06_a": Fate.NEEDED, "other": Fate.DELETED}
        await land(site, "00_b")
        assert set((await sweep(site)).values()) == {Fate.NEEDED}
        site.write("open-00")
        await site.sees(Kind.JOB_DONE)
        await sweep(site)
    assert present(site) == ["06_a"]


async def test_the_file_of_a_waiting_job_stays(site):
    task = '[[task]]\nname = "t"\nmatch = "wanted"\ncommand = ["./gate", "x"]\n'
    async with site.running(NOW + task) as pump:
        await land(site, "wanted.dat", "other.dat")
        chain = runtime_of(pump).workflow.chain
        await chain.commit(lambda t: chain.start(t, chain.active["t"], chain.order(chain.active["t"], {})))
        assert await sweep(site, preview_keep) == {"wanted.dat": Fate.NEEDED, "other.dat": Fate.DELETED}
        runtime_of(pump).workflow.wake()
        await eventually_async(lambda: site.notes)
        assert await sweep(site) == {"wanted.dat": Fate.NEEDED, "other.dat": Fate.DELETED}
        site.write("open-x")
        await site.idle()
        assert await sweep(site) == {"wanted.dat": Fate.DELETED}


async def test_what_tasks_and_unpack_make_of_a_file_goes_too(site):
    tasks = """unpack = true
        tasks = ["move", "copy"]
        [[task]]
        name = "move"
        match = "moved"
        command = ["mv", "{path}", "{path}.new"]
        [[task]]
        name = "copy"
        match = "copied"
        command = ["cp", "{path}", "{path}.new"]
        result = "{name}.new"
    """
    async with site.running(NOW + tasks) as pump:
        await land(site, "moved", "copied")
        (site.origin / "packed.gz").write_bytes(gzip.compress(b"text"))
        await pump.announce(Announcement(base_url=f"file://{site.origin}", rel_path="packed.gz"))
        await site.sees(Kind.DELIVERED, 3)
        assert present(site) == ["copied", "copied.new", "moved.new", "packed"]
        await sweep(site)
    assert present(site) == []


async def test_each_mask_has_its_own_keep_and_an_edited_one_gets_the_longest(site):
    def masks(long):
        return NOW + f'mask = [{{ accept = "{long}", keep = "1h" }}, {{ accept = "short" }}]'

    async with site.running(masks("long")):
        await land(site, "long", "short")
    site.configure(masks("lon[g]"))
    assert await sweep(site) == {}  # the new pattern might take either
    site.configure(masks("long"))
    assert await sweep(site) == {"short": Fate.DELETED}
    site.configure('FLOW\nmask = [{ accept = "a", keep = "1ms" }, { accept = "lon[g]" }]')
    assert await sweep(site) == {}
    site.configure(NOW)
    assert await sweep(site) == {"long": Fate.DELETED}


async def test_keep_size_deletes_the_oldest_and_counts_each_path_once(site, top):
    flow = top + 'FLOW\nkeep_size = "30B"\noperations = ["create", "remove"]'
    async with site.running(flow) as pump:
        await land(site, "a", "b", "c", "a", "removed", content="0123456789")
        removal = Announcement(
            base_url=f"file://{site.origin}", rel_path="removed", operation=Operation.REMOVE
        )
        await pump.announce(removal)
        await site.sees(Kind.DELIVERED, 6)
        assert await sweep(site) == {}
        await land(site, "d", "e", content="012345")
        assert await sweep(site, preview_keep) == {"b": Fate.DELETED, "c": Fate.DELETED}
        assert present(site) == ["a", "b", "c", "d", "e"]
        await sweep(site)
        assert await sweep(site) == {}
    assert present(site) == ["a", "d", "e"]


async def test_passes_at_the_same_time_delete_no_more_than_one_would(site, database, monkeypatch):
    monkeypatch.setattr("pump.flow.keep.sweep.GROUP", 3)
    monkeypatch.setattr("pump.flow.keep.sweep.PAGE", 7)
    async with site.running(f'journal = "{database.url}"\nFLOW\nkeep_size = "10B"'):
        await site.deliver(*map(str, range(50)))
        await site.sees(Kind.DELIVERED, 50)
    passes = await asyncio.gather(*(sweep(site) for _ in range(3)))
    passes.append(await sweep(site))  # each may have left some to the others
    deleted = [name for fates in passes for name, fate in fates.items() if fate is Fate.DELETED]
    assert len(deleted) == len(set(deleted)) == 40 and len(present(site)) == 10


async def test_a_pass_that_was_cut_short_holds_up_a_landing_and_is_finished_by_the_next(site):
    def lock(until):
        return in_journal(site, lambda t: t.execute("UPDATE kept SET locked_until = ?", (until,)))

    async with site.running('FLOW\nkeep = "1h"') as pump:
        await land(site, "gone", "there", "again")
        await lock(time.time() + 1000)
        (site.data / "gone").unlink()
        await site.deliver("again", content="new")
        await eventually_async(lambda: any(site.data.glob(".pump-*")))
        await land(site, "other")
        assert (site.data / "again").read_text() == "x"
        await lock(1)
        await site.sees(Kind.DELIVERED, 5)
        await pump.reload(site.configure(NOW))
        await site.sees(Kind.DELETED, 4)
    assert present(site) == []


async def test_a_file_that_landed_just_before_a_kill_is_still_pumps(site):
    site.write("plugins/stall.py", STALL)
    site.write("origin/x.dat", "x")
    flow = NOW + 'hooks = ["stall:Stall"]\nsource = { watch = "origin", settle = "10ms" }'
    with site.process(flow) as process:
        process.eventually((site.directory / "stalled").exists)
        process.kill()
    assert site.command("run", "--drain").returncode == 0
    assert present(site) == []


STALL = """
    import pathlib, time

    class Stall:
        def after_work(self, item):
            if not (mark := pathlib.Path(__file__).parent.parent / "stalled").exists():
                mark.touch()
                time.sleep(60)
"""


async def test_nothing_is_deleted_or_forgotten_while_the_disk_is_away(site, monkeypatch):
    table = site.write("mountinfo", f"1 0 8:1 / {site.data}/disk rw - ext4 /dev/sda1 rw\n")
    monkeypatch.setattr("pump.fs.mounts.MOUNT_TABLE", str(table))
    async with site.running('FLOW\nkeep_size = "1B"'):
        await land(site, "disk/old", "new")
    mounted = table.read_text()
    table.write_text("")
    async with site.running():
        [alarm] = await site.sees(Kind.ALARM)
    assert "is not mounted as it was" in alarm.detail and present(site) == ["disk", "disk/old", "new"]
    table.write_text(mounted)
    site.data.rename(site.directory / "away")
    assert await sweep(site) == {"disk/old": Fate.FAILED}
    (site.directory / "away").rename(site.data)
    assert await sweep(site) == {"disk/old": Fate.DELETED}


@pytest.mark.parametrize("source", ['watch = "origin"', 'poll = "file://ORIGIN", every = "50ms"'])
async def test_a_deleted_file_is_not_fetched_again_or_removed_downstream(site, source):
    site.write("origin/first")
    flow = f"""remember = 0
        operations = ["create", "remove"]
        source = {{ {source}, settle = "10ms" }}
        send = {{ url = "file://{site.directory}/sent" }}
    """
    for count, name in enumerate(("second", "third"), start=2):
        async with site.running('housekeeping = "50ms"\n' + NOW + flow):
            await site.sees(Kind.DELETED, count - 1)
            site.write(f"origin/{name}")
            await site.sees(Kind.DELETED, count)
    assert len(site.seen(Kind.ACCEPTED)) == 3
    assert sorted(os.listdir(site.directory / "sent")) == ["first", "second", "third"]


async def test_a_pass_reads_only_the_rows_that_are_due(site, monkeypatch):
    async with site.running('FLOW\nkeep = "1h"\nkeep_size = "1GB"'):
        await land(site, "a", "b")
        monkeypatch.setattr(kept, "decode", None)
        assert await sweep(site) == {}


async def test_a_renamed_flow_takes_over_the_files_with_the_items(site):
    async with site.running(NOW):
        await land(site, "x")
    site.file.write_text(site.file.read_text().replace('"feed"', '"renamed"'))
    site.settings = type(site.settings).load(site.file)
    assert await sweep(site) == {}
    await site.run_command(move_items, flow="feed", to="renamed")
    assert await sweep(site) == {"x": Fate.DELETED}


async def test_the_command_shows_what_an_edit_would_delete_and_then_deletes_it(site):
    async with site.running('FLOW\nkeep = "1h"'):
        await land(site, "x.dat")
        site.configure(NOW)
        shown = await asyncio.to_thread(site.command, "keep", "--dry-run")
    assert "x.dat  would go: older than keep" in shown.stdout and present(site) == ["x.dat"]
    assert "Deleted 1 file (1 byte)" in site.command("keep").stdout and present(site) == []
    [story] = await site.run_command(file_histories, text="x.dat", flow=None, limit=5)
    assert story.outcome == "deleted"


@pytest.mark.parametrize(
    ("other", "refusal"),
    [
        ('directory = "data"', "keeps in"),
        ('directory = "data"\nkeep = "2d"', "keeps in"),
        ('directory = "data"\nkeep = "1ms"', None),
        ('download = false\nsource = { watch = "data" }\noperations = ["create", "remove"]', "mirrors from"),
        ('download = false\nsource = { watch = "data" }', None),
        ('download = false\nsource = { poll = "file://DATA" }', "use watch"),
    ],
)
def test_keep_is_refused_where_it_could_harm_another_flow(site, other, refusal):
    other = other.replace("DATA", str(site.data))
    flows = site.configure(f'{NOW}[[flow]]\nname = "other"\n{other}').flow
    if refusal:
        with pytest.raises(SettingsError, match=refusal):
            refuse_shared_deletions(flows)
    else:
        assert refuse_shared_deletions(flows) is None


async def test_a_file_stays_while_another_flow_has_yet_to_read_it(site):
    other = '[[flow]]\nname = "other"\ndirectory = "copy"\nsource = { watch = "data", settle = "10ms" }\n'
    site.write("copy", "a file is in the way")
    site.data.mkdir()
    async with site.running(NOW + other):
        await land(site, "x")
        await eventually_async(lambda: any(event.flow == "other" for event in site.seen(Kind.ACCEPTED)))
        assert await sweep(site) == {"x": Fate.NEEDED}


async def test_discard_leaves_no_directory_and_tells_where_the_file_went(site, caplog):
    caplog.set_level("INFO", "pump.events")
    async with site.running(f'FLOW\ndiscard = true\nsend = {{ url = "file://{site.directory}/sent" }}'):
        await land(site, "a/b/x")
    assert present(site) == []
    line = f"feed: delivered file://{site.origin}/a/b/x: sent to file://{site.directory}/sent, and discarded"
    assert line in caplog.messages


async def test_discard_removes_an_idle_directory_while_it_runs(site, monkeypatch):
    monkeypatch.setattr("pump.flow.steps.discard.IDLE", 0.02)
    async with site.running("FLOW\ndiscard = true"):
        await land(site, "a/x")
        await eventually_async(lambda: not os.listdir(site.data))


async def test_why_says_that_a_task_has_passed_a_file_by(site):
    async with site.running('FLOW\ntasks = ["t"]\n[[task]]\nname = "t"\nmatch = "gz$"\ncommand = ["false"]'):
        await land(site, "x.dat")
        [story] = await site.run_command(file_histories, text="x.dat", flow=None, limit=5)
    assert [(line.kind, line.text) for line in story.events if line.step] == [
        (Kind.PASSED_BY, "task t: its match is not found in x.dat")
    ]


async def test_a_new_mask_with_a_longer_keep_saves_the_files_that_are_there(site):
    async with site.running(NOW + 'mask = [{ accept = "first" }, { accept = "." }]'):
        await land(site, "first", "analysis")
    masks = 'mask = [{ accept = "first" }, { accept = "analysis", keep = "1h" }, { accept = "." }]'
    site.configure(NOW + masks)
    assert await sweep(site) == {"first": Fate.DELETED}


async def test_a_copy_of_the_settings_and_their_state_deletes_nothing_of_the_original(site, tmp_path_factory):
    async with site.running('FLOW\nkeep = "1h"'):
        await land(site, "x")
    site.configure(NOW)
    copy = shutil.copytree(site.directory, tmp_path_factory.mktemp("copy"), dirs_exist_ok=True)
    site.settings = type(site.settings).load(copy / site.file.name)
    assert list((await sweep(site)).values()) == [Fate.FORGOTTEN]
    assert present(site) == ["x"]


async def test_a_clock_that_steps_forward_makes_no_file_older(site, monkeypatch):
    def step(clock, by):
        real = getattr(time, clock)
        monkeypatch.setattr(time, clock, lambda *which: real(*which) + by)

    async with site.running('FLOW\nkeep = "1h"'):
        await land(site, "x")
        step("time", 86_400)
        assert await sweep(site) == {}
        step("time", 3700)
        step("clock_gettime", 3700)
        assert await sweep(site) == {"x": Fate.DELETED}


async def test_a_file_stays_until_a_flow_that_watches_for_it_has_seen_it(site, top):
    def settings(settle):
        other = f'name = "other"\ndirectory = "copy"\nsource = {{ watch = "data", settle = "{settle}" }}'
        return f"{top}{NOW}[[flow]]\n{other}"

    site.data.mkdir()
    async with site.running(settings("1h")) as pump:
        await land(site, "x", "gone")
        (site.data / "gone").unlink()
        assert await sweep(site) == {"x": Fate.NEEDED, "gone": Fate.FORGOTTEN}
        await pump.reload(site.configure(settings("10ms")))
        await site.sees(Kind.DELIVERED, 3)

        async def deleted():
            return await sweep(site) == {"x": Fate.DELETED}

        await eventually_async(deleted)
    assert os.listdir(site.directory / "copy") == ["x"]


@pytest.mark.parametrize("first", ["weather:complete", "crop:success"])
async def test_the_members_of_a_complete_set_stay_while_a_join_waits_for_more(site, first):
    def file_set(name):
        match = f"(?P<run>\\d+)_(?P<n>{name})"
        return f"[[set]]\nname = '{name}'\nmatch = '{match}'\nkey = 'run'\nmembers.n = ['{name}']\n"

    tasks = f"""
        [[task]]
        name = "crop"
        after = "weather:complete"
        command = ["true"]
        [[task]]
        name = "model"
        after = ["{first}", "rivers:complete"]
        when = {{ run = ["00", "06"] }}
        command = ["true"]
    """
    async with site.running(NOW + file_set("weather") + file_set("rivers") + tasks):
        await land(site, "00_weather", "06_weather", "12_weather")
        await site.sees(Kind.JOB_DONE, 3)
        await sweep(site)
        assert present(site) == ["00_weather", "06_weather"]
        await land(site, "00_rivers")
        await site.sees(Kind.JOB_DONE, 4)
        await sweep(site)
    assert present(site) == ["06_weather"]

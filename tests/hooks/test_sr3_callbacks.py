"""sr3's flow callbacks. These need no sr3, as pump does not: tests/peers has those that do."""

import copy
import os
import pickle
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from pump import Kind, PumpError, SettingsError
from pump.errors import PermanentError
from pump.hooks.sr3.options import Sr3Options
from pump.hooks.sr3.working_directory import detach_working_directory
from tests.support.feed import listing
from tests.support.waiting import eventually_async


@pytest.fixture
def callback(monkeypatch):
    """Make an entry of `hooks` from entry points."""

    def make(name="Callback", /, options=None, **methods):
        methods.setdefault("__init__", lambda self, options: setattr(self, "o", options))
        monkeypatch.setattr(sys.modules[__name__], name, type(name, (), methods), raising=False)
        return {"sr3": f"{__name__}.{name}", "options": options or {}}

    return make


async def test_a_callback_gets_its_options_and_every_call_of_its_life(world, callback):
    calls = []

    def init(self, options):
        options.add_option("wait", "duration", 5)
        calls.append((options.wait, options.config, options.directory, options.post_baseUrl, options.batch))

    names = ("on_start", "on_housekeeping", "please_stop", "on_stop", "metricsReport")
    methods = {name: lambda self, name=name: calls.append(name) for name in names}
    hook = callback(options={"wait": "2m", "batch": "7"}, __init__=init, **methods)
    async with world.pump(hooks=hook, publish=world.output, top={"housekeeping": 0.01}):
        await eventually_async(lambda: "on_housekeeping" in calls)
    assert calls[0] == (120, "f", str(world.data), "https://here.example/", 7)
    assert calls[1:4] == ["on_start", "metricsReport", "on_housekeeping"]
    assert [call for call in calls[4:] if "stop" in call] == ["please_stop", "on_stop"]


async def test_a_reload_restarts_a_callback_only_if_its_options_would_change(world, callback):
    seen = []
    hook = callback(on_start=lambda self: seen.append(self.o.directory))
    async with world.pump(hooks=hook) as pump:
        await pump.reload(world.pump(hooks=hook, give_up="1h").settings)
        await pump.reload(world.pump(hooks=hook, directory=world.data / "b").settings)
    assert seen == [str(world.data), str(world.data / "b")]


@pytest.mark.parametrize(("stage", "source"), [("after_accept", "incoming"), ("after_work", "ok")])
@pytest.mark.parametrize("how", ["moved", "appended", "raised"])
async def test_a_failed_message_is_retried_and_costs_no_other_its_call(world, callback, stage, source, how):
    calls = Counter()

    def method(self, worklist):
        for message in list(getattr(worklist, source)):
            calls[name := message["new_file"]] += 1
            if name == "1" and not message.isRetry():
                if how == "raised":
                    raise OSError("away")
                if how == "moved":
                    getattr(worklist, source).remove(message)
                return worklist.failed.append(message)
        return None

    for number in range(4):
        world.post(str(number))
    async with world.pump(hooks=callback(**{stage: method}), publish=world.output):
        await world.until(count=4)
    assert calls == {"0": 1, "1": 2, "2": 1, "3": 1}
    assert [event.step for event in world.of_kind(Kind.RETRY)] == [f"{stage} Callback"]
    assert len(world.republished()) == 4


async def test_each_place_in_the_worklist_has_its_outcome(world, callback):
    held, worked = [], []

    def after_accept(self, worklist):
        match (message := worklist.incoming.pop())["new_file"]:
            case "rejected":
                message.setReport(406, "not wanted")
                worklist.rejected.append(message)
            case "held" if not message.isRetry():
                held.append(message)
            case "copied":
                worklist.incoming.append(copy.deepcopy(message))
            case "split":
                worklist.incoming += [message, {"relPath": "part"}]
            case "written":
                (world.data / "written").write_text("by the callback")
                worklist.ok.append(message)
            case name if name != "dropped":
                worklist.incoming += [message, *held]

    def after_work(self, worklist):
        worked.append(worklist.ok[0]["new_file"])
        worklist.ok = [message for message in worklist.ok if message["new_file"] != "quiet"]

    world.data.mkdir()
    for name in ("rejected", "held", "copied", "split", "written", "dropped", "quiet"):
        world.post(name)
    async with world.pump(
        hooks=callback(after_accept=after_accept, after_work=after_work), publish=world.output
    ):
        await world.until(count=3)
        declined = await world.until(Kind.DECLINED, 3)
        [dead] = await world.until(Kind.DEAD)
    assert listing(world.data) == set(worked) == {"held", "copied", "written", "quiet"}
    assert (world.data / "written").read_text() == "by the callback"
    assert {a.rel_path: a.size for a in world.republished()} == {"held": 7, "copied": 7, "written": 15}
    assert any("406 not wanted" in event.detail for event in declined)
    assert "a message of its own" in dead.detail


async def test_changes_to_a_message_last_over_a_restart(world, callback):
    seen = []

    def after_accept(self, worklist):
        [message] = worklist.incoming
        message["new_dir"] += "/sorted"
        message["new_file"] = "b.txt"
        message["relPath"] = "really/a.txt"
        message |= {"public": 1, "private": [2]}
        message["_deleteOnPost"] |= {"private"}
        del message["legacy"]

    def after_work(self, worklist):
        seen.append(worklist.ok[0])
        if not self.o.works:
            worklist.failed.append(worklist.ok.pop())

    file = world.post("obs/a.txt", legacy="x")
    world.feed.write("really/a.txt", b"content")
    (world.feed.directory / file.rel_path).unlink()
    for works in (False, True):
        hook = callback(options={"works": works}, after_accept=after_accept, after_work=after_work)
        async with world.pump(hooks=hook, publish=world.output):
            await world.until(Kind.DELIVERED if works else Kind.RETRY)
    assert listing(world.data) == {"obs/sorted/b.txt"}
    assert (seen[-1]["private"], seen[-1]["relPath"]) == ([2], "obs/sorted/b.txt")
    assert seen[-1].getContent() == b"content"
    assert [(a.rel_path, a.extra) for a in world.republished()] == [("obs/sorted/b.txt", {"public": 1})]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"new_file": "../out"}, "new_dir/new_file must stay within"),
        ({"baseUrl": "file:/"}, "only read if the flow's origins list"),
        ({"new_baseUrl": "https://other.example/"}, 'has changed "new_baseUrl"'),
        ({"number": 2**70}, "cannot be stored"),
    ],
)
async def test_a_change_that_cannot_be_honoured_ends_on_the_dead_list(world, callback, change, reason):
    world.post("a")
    hook = callback(after_accept=lambda self, worklist: worklist.incoming[0].update(change))
    await world.pump(hooks=hook, publish=world.output, max_messages=1).run()
    assert reason in world.of_kind(Kind.DEAD)[0].detail
    assert not world.republished()


async def test_a_flow_that_does_not_download_gives_the_path_on_a_shared_disk(world, callback):
    seen = []
    hook = callback(after_accept=lambda self, worklist: seen.extend(worklist.incoming))
    world.post("data/alerts/a.json")
    await world.pump(hooks=hook, download=False, directory="/", max_messages=1).run()
    assert [(message["new_dir"], message["new_file"]) for message in seen] == [("/data/alerts", "a.json")]


async def test_after_work_runs_in_the_files_directory_and_pump_stays_where_it_is(world, callback):
    with ThreadPoolExecutor(1) as thread:
        if not thread.submit(detach_working_directory).result():
            pytest.skip("this system gives no thread a working directory of its own")
    before, seen = os.getcwd(), []

    def after_work(self, worklist):
        os.rename(name := worklist.ok[0]["new_file"], f"{name}.done")
        seen.append(os.readlink(f"/proc/{os.getpid()}/cwd"))

    for name in "a/1", "b/2":
        world.post(name)
    hook = callback(after_work=after_work, on_stop=lambda self: seen.append(os.getcwd()))
    async with world.pump(hooks=hook):
        await world.until(count=2)
    assert listing(world.data) == {"a/1.done", "b/2.done"}
    assert seen == [before] * 3


@pytest.mark.parametrize("download", [True, False])
async def test_get_content_fetches_the_announced_file(world, callback, download):
    def after_accept(self, worklist):
        seen.append(pickle.loads(pickle.dumps(worklist.incoming[0])).getContent(self.o))

    seen = []
    world.post("a", b"announced")
    world.data.mkdir()
    (world.data / "a").write_text("an older one")
    await world.pump(hooks=callback(after_accept=after_accept), download=download, max_messages=1).run()
    assert seen == [b"announced"]


async def test_get_content_keeps_to_the_origins(world, callback):
    (world.directory / "private").write_text("not for a feed")
    world.post("private", baseUrl=f"file://{world.directory}/")
    hook = callback(after_accept=lambda self, worklist: worklist.incoming[0].getContent())
    await world.pump(hooks=hook, download=False, directory=world.directory / "d", max_messages=1).run()
    [dead] = world.of_kind(Kind.DEAD)
    assert (dead.step, "origins" in dead.detail) == ("after_accept Callback", True)


async def test_a_message_has_the_keys_that_sr3_adds_and_they_are_not_republished(world, callback):
    def after_work(self, worklist):
        [message] = worklist.ok
        seen.extend(message[key] for key in ("source", "new_path", "partstr"))
        seen.append("rename" in message)

    seen = []
    world.post("a")
    hook = callback(options={"source": "radar"}, after_work=after_work)
    await world.pump(hooks=hook, publish=world.output, max_messages=1).run()
    assert seen == ["radar", str(world.data / "a"), "1,7,1,0,0", False]
    assert world.republished()[0].extra == {}


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("masks", lambda self, worklist: [self.o.masks for _ in worklist.ok]),
        ("credentials", lambda self, worklist: self.o.credentials.get("x")),
        ("variableExpansion", lambda self, worklist: self.o.variableExpansion("x")),
        ("putContentInline", lambda self, worklist: worklist.ok[0].putContentInline()),
    ],
)
async def test_a_callback_that_uses_what_pump_lacks_is_refused_by_name(world, callback, name, method):
    with pytest.raises(SettingsError, match=f'uses sr3\'s "{name}"'):
        await world.pump(hooks=callback(after_work=method)).run()


async def test_a_name_of_the_callbacks_own_is_not_taken_for_sr3s(world, callback):
    def after_work(self, worklist):
        self.masks = self.o.masks if hasattr(self.o, "masks") else []
        self.publishers = [self.o.credentials]
        return self.publishers

    world.post("a")
    async with world.pump(hooks=callback(options={"credentials": "file"}, after_work=after_work)):
        await world.until()


async def test_a_pump_does_not_start_with_what_it_cannot_honour(world, callback):
    with pytest.raises(SettingsError, match='has the entry point "download"'):
        await world.pump(hooks=callback(on_start=print, download=print)).run()
    hook = callback(options={"n": "secret"}, on_start=lambda self: self.o.add_option("n", "count", 1))
    with pytest.raises(PumpError, match=r'the option "n" is not a valid count$'):
        await world.pump(hooks=hook).run()


def test_an_option_may_have_its_own_type_and_an_unknown_one_says_what_to_do():
    options = Sr3Options({}, {"n": 3, "on": True, "names": ["a", "b"]})
    for name, kind in (("n", "float"), ("on", "flag"), ("names", "set")):
        options.add_option(name, kind)
    assert options.dictify() == {"n": 3.0, "on": True, "names": {"a", "b"}}
    with pytest.raises(AttributeError, match='the sr3 option "masks": give it in'):
        options.masks  # noqa: B018
    with pytest.raises(PermanentError, match="a kind that is none of"):
        options.add_option("n", "colour")


def test_pump_does_not_import_sr3():
    code = "import sys, pump.service.runtime; sys.exit('sarracenia' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)

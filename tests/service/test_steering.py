"""Pause, resume, drain and reload."""

import asyncio
import stat
import sys
import uuid

import pytest

from pump import Kind, PumpError, Settings
from pump.service.commands.steering import set_paused
from pump.service.control import run_command
from tests.monitor.support import alarms, becomes, looks
from tests.support.feed import missing
from tests.support.waiting import eventually_async

HOOKS = """
import asyncio
calls = []

class Good:
    def on_start(self): calls.append(f"start {type(self).__name__}")
    def on_stop(self): calls.append(f"stop {type(self).__name__}")

class Other(Good): pass

class Broken:
    def on_start(self): raise OSError("no database")

class Slow:
    async def on_start(self):
        calls.append("slow")
        await asyncio.Event().wait()
"""


@pytest.fixture
def hooks(tmp_path):
    """The name of a module of hooks in the plugins folder."""
    name = f"hooks_{uuid.uuid4().hex}"
    (tmp_path / "plugins").mkdir()
    (tmp_path / "plugins" / f"{name}.py").write_text(HOOKS)
    yield name
    sys.modules.pop(name, None)


def edited(settings, flow=None, also=(), **top):
    """The settings with changes to the first flow and to the top, and with more flows."""
    first, *rest = settings.flow
    flows = [{key: getattr(first, key) for key in first.model_fields_set} | (flow or {}), *rest, *also]
    return Settings(
        **{key: getattr(settings, key) for key in settings.model_fields_set} | {"flow": flows} | top
    )


async def steer(pump, paused, flow=None, origin=None):
    return await run_command(pump.settings, set_paused, flow=flow, origin=origin, paused=paused)


async def test_only_the_owner_can_use_the_socket(world):
    async with world.pump() as pump:
        assert stat.S_IMODE((pump.settings.state / "control.sock").stat().st_mode) == 0o600


async def test_a_paused_flow_takes_nothing_even_after_a_reload_until_it_is_resumed(world):
    async with world.pump(top={"stuck_after": "100ms"}) as pump:
        assert await steer(pump, True, "f") == ["flow f"]
        assert await pump.reload(edited(pump.settings, {"batch": 7})) == ["f"]
        world.post("a")
        await looks(pump, 6)
        assert (await becomes(pump, "paused")).received == 0
        assert (await pump.status()).healthy
        with pytest.raises(PumpError, match="resume"):
            await pump.drain()
        assert await steer(pump, False) == ["flow f"]
        await world.until()


async def test_a_paused_origin_waits_while_the_others_go_on(world, nginx):
    (nginx.directory / "far").write_text("far")
    async with world.pump(origins=(nginx.url, world.feed.base_url), top={"stuck_after": "500ms"}) as pump:
        await steer(pump, True, origin=f"{nginx.url}any/path")
        await pump.announce(f"{nginx.url}far")
        world.post("near")
        await world.until()
        await looks(pump, 12)
        flow = await becomes(pump, "flowing")
        assert (flow.waiting, flow.origins[0].state, nginx.requests()) == (1, "paused", [])
        await steer(pump, False, origin=nginx.url)
        await world.until(count=2)


async def test_a_drain_empties_the_queue_tries_each_item_and_ends(world):
    files = world.feed.write_many(150)
    for file in files:
        world.announce(file)
    world.announce(files[0]._replace(rel_path="absent"))
    pump = world.pump(batch=10)
    run = asyncio.create_task(pump.run())
    await asyncio.sleep(0)
    await pump.drain()
    await run
    assert not missing(files, world.data)
    assert world.of_kind(Kind.RETRY) and pump.left == 1


async def test_a_reload_under_load_touches_only_what_changed_and_loses_nothing(world, hooks, tmp_path):
    steady = {"name": "steady", "download": False, "source": {"url": "memory://nothing"}}
    settings = edited(
        world.pump().settings, {"hooks": f"{hooks}:Good", "batch": 5}, [steady], plugins=tmp_path / "plugins"
    )
    pump = world.pump()
    pump.settings = settings
    files = world.feed.write_many(200)
    async with pump:
        for file in files:
            world.announce(file)
        await world.until()
        assert await pump.reload(settings) == []
        changed = edited(settings, {"hooks": [f"{hooks}:Good", f"{hooks}:Other"], "mask": {"reject": "junk"}})
        assert await pump.reload(changed) == ["f"]
        world.post("junk")
        await world.until(Kind.REJECTED)
        await world.until(count=200)
        assert await pump.reload(edited(changed, {"hooks": f"{hooks}:Other"})) == ["f"]
        assert sys.modules[hooks].calls == ["start Good", "start Other", "stop Good"]
    assert not missing(files, world.data)
    assert [event.flow for event in world.of_kind(Kind.CONNECTED)].count("steady") == 1


async def test_flows_come_and_go_with_a_reload(world):
    async with world.pump() as pump:
        only_new = Settings(state=pump.settings.state, flow={"name": "new", "download": False})
        assert await pump.reload(only_new) == ["f", "new"]
        await pump.announce("https://example.org/a")
        assert [event.flow for event in await world.until()] == ["new"]
        assert list((await pump.status()).flows) == ["new"]


async def test_a_new_password_reaches_the_flows_that_may_use_it_and_no_other(world, nginx):
    (nginx.directory / "a").write_text("a")

    def settings(password):
        remote = {"url": nginx.url.replace("//", f"//{nginx.user}@"), "password": password}
        web = {"name": "web", "directory": world.directory / "web"}
        return edited(world.pump().settings, also=[web], remote=remote)

    pump = world.pump()
    pump.settings = settings("wrong")
    async with pump:
        await pump.announce(f"{nginx.url}basic/a", flow="web")
        await world.until(Kind.RETRY)
        assert await pump.reload(settings(nginx.password)) == ["web"]
        await world.until()


async def test_an_edited_task_takes_effect_at_once_and_a_first_set_restarts_its_flow(world):
    def task(suffix):
        return {"name": "copy", "command": ["cp", "{path}", f"{{path}}.{suffix}"]}

    async with world.pump(tasks=["copy"], top={"task": task("old")}) as pump:
        assert await pump.reload(edited(pump.settings, task=task("new"))) == []
        run = {"name": "run", "match": "(?P<key>)(?P<part>a)$", "key": "key", "members": {"part": ["a"]}}
        assert await pump.reload(edited(pump.settings, set=run)) == ["f"]
        world.post("a")
        await world.until(Kind.SET_COMPLETE)
    assert sorted(path.name for path in world.data.iterdir()) == ["a", "a.new"]


async def test_a_bad_edit_keeps_the_running_settings_and_says_why(world, hooks, tmp_path):
    async with world.pump(top={"plugins": tmp_path / "plugins"}) as pump:
        good = pump.settings
        edits = {
            'cannot import "absent"': edited(good, {"hooks": "absent:Hook"}),
            "no database": edited(good, {"hooks": [f"{hooks}:Good", f"{hooks}:Broken"]}),
            '"state" and "monitor" cannot change': edited(good, state=tmp_path / "other", monitor=1),
        }
        for cause, settings in edits.items():
            with pytest.raises(PumpError, match=cause):
                await pump.reload(settings)
            assert cause in alarms(world, "reload")[-1].detail
            assert cause in (await pump.status()).pumps[0].reload_error
        assert sys.modules[hooks].calls == ["start Good", "stop Good"]
        world.post("a")
        await world.until()
        assert await pump.reload(good) == []
        assert not (await pump.status()).pumps[0].reload_error
    assert len(world.of_kind(Kind.CONNECTED)) == 1


async def test_a_stop_does_not_wait_for_a_hook_that_a_reload_is_starting(world, hooks, tmp_path):
    async with world.pump(top={"plugins": tmp_path / "plugins"}) as pump:
        reload = asyncio.create_task(pump.reload(edited(pump.settings, {"hooks": f"{hooks}:Slow"})))
        await eventually_async(lambda: hooks in sys.modules and sys.modules[hooks].calls)
    with pytest.raises(PumpError, match="stopping"):
        await reload

"""Hooks in a pool of processes."""

import logging
import os
import time

import psutil
import pytest

from pump import Kind, PumpError, Reject, SettingsError, batched, in_processes
from tests.support.process import PumpProcess
from tests.support.waiting import eventually


def meet(directory, count):
    """Return once this many processes are in here at the same time."""
    directory.mkdir(exist_ok=True)
    (directory / str(os.getpid())).touch()
    eventually(lambda: len(os.listdir(directory)) >= count)


class Heavy:
    def __init__(self, directory):
        self.directory = directory

    def on_start(self):
        self.pid = os.getpid()

    @in_processes(2)
    def after_work(self, item):
        assert self.pid == os.getpid()
        meet(self.directory / "pids", 2)
        if item.path.name == "unwanted":
            raise Reject("no use")
        logging.getLogger("heavy").warning("renaming %s", item.path.name)
        item.path = item.path.rename(item.path.with_suffix(".done"))

    def on_stop(self):
        (self.directory / f"stopped {os.getpid()}").touch()


class Fragile:
    @in_processes(1)
    def after_work(self, item):
        if item.path.name == "crash" and not item.attempts:
            os.kill(os.getpid(), 9)
        if item.path.name == "hang" and not item.attempts:
            time.sleep(600)
        if item.path.name == "raise" and not item.attempts:
            raise KeyError("level")


class Batches:
    @batched
    @in_processes(2)
    def after_accept(self, items):
        for item in items:
            if item.path.name == "crash" and not item.attempts:
                os._exit(3)
            item.path = f"{item.path.name}.seen"


class Unstartable(Fragile):
    def on_start(self):
        raise OSError("no licence")


async def test_calls_run_side_by_side_and_paths_rejections_and_logs_come_back(world, caplog):
    async with world.pump(Heavy(world.directory)):
        world.post("wanted")
        world.post("unwanted")
        [delivered], [declined] = await world.until(), await world.until(Kind.DECLINED)
    assert delivered.path == str(world.data / "wanted.done")
    assert "no use" in declined.detail
    assert "renaming wanted" in caplog.messages
    pids = set(map(int, os.listdir(world.directory / "pids")))
    assert len(pids - {os.getpid()}) == 2
    assert all((world.directory / f"stopped {pid}").exists() for pid in pids)
    assert not any(map(psutil.pid_exists, pids))


async def test_a_crash_or_an_error_costs_only_its_own_item_a_retry(world):
    async with world.pump(Fragile):
        for name in ("a", "crash", "b", "raise"):
            world.post(name)
        await world.until(count=4)
    errors = {os.path.basename(event.path): event.detail for event in world.of_kind(Kind.RETRY)}
    assert errors.keys() == {"crash", "raise"}
    assert "its process has died (Killed)" in errors["crash"]
    assert f"KeyError: 'level' ({__file__}, line" in errors["raise"]


async def test_a_process_that_overruns_is_replaced(world):
    async with world.pump(Fragile) as pump:
        flow = pump.settings.flow[0].model_copy(update={"hook_timeout": 0.5})
        await pump.reload(pump.settings.model_copy(update={"flow": (flow,)}))
        world.post("hang")
        await world.until()
    assert "time limit of 0.5 s" in world.of_kind(Kind.RETRY)[0].detail


async def test_a_crash_in_a_batch_is_traced_to_its_item(world):
    names = ["a", "b", "crash", "c"]
    for name in names:
        world.post(name)
    async with world.pump(Batches):
        await world.until(count=4)
    assert sorted(os.listdir(world.data)) == sorted(f"{name}.seen" for name in names)
    assert [os.path.basename(event.path) for event in world.of_kind(Kind.RETRY)] == ["crash"]


async def test_a_hook_that_cannot_start_in_a_process_stops_the_start(world):
    class Local(Fragile):
        pass

    for hook, cause in ((Unstartable, "no licence"), (Local, "cannot be copied to another process")):
        with pytest.raises(PumpError, match=cause):
            await world.pump(hook).run()


def test_misuse_is_named_when_the_hook_is_imported():
    async def coroutine(self, item): ...

    for misuse in (lambda: in_processes(0), lambda: in_processes(print), lambda: in_processes(2)(coroutine)):
        with pytest.raises(SettingsError, match="@in_processes"):
            misuse()


def test_no_process_outlives_a_killed_pump_even_in_the_middle_of_a_call(tmp_path):
    (tmp_path / "plugins").mkdir()
    (tmp_path / "plugins/busy.py").write_text(
        "import logging, time, pump\n"
        "class Busy:\n"
        "    @pump.in_processes(2)\n"
        "    def after_work(self, item):\n"
        "        logging.info('at work')\n"
        "        time.sleep(600)\n"
    )
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a").write_text("a")
    settings = '[[flow]]\nname="f"\ndownload=false\nhooks=["busy:Busy"]\nsource={watch="in", settle="10ms"}'
    with PumpProcess(tmp_path, settings) as pump:
        pump.wait_for_log("at work")
        children = psutil.Process(pump.pid).children()
        assert len(children) >= 2
        pump.kill()

        def alive(child):
            try:
                return child.status() != psutil.STATUS_ZOMBIE
            except psutil.NoSuchProcess:
                return False

        eventually(lambda: not any(map(alive, children)))

"""`instances = N`: starts the pumps, restarts those that fail or freeze, and answers for them all.

An instance takes orders on its standard input, and stops when that ends: so none outlives this process.
"""

import asyncio
import contextlib
import logging
import time
from asyncio.subprocess import PIPE, Process
from collections.abc import Callable, Sequence
from typing import Any

from pump.background import at_most, running, wait_for
from pump.config.settings import Settings
from pump.errors import explain
from pump.journal.state import own
from pump.retry import backoff
from pump.service import changes, commands, control, heartbeat
from pump.service.commands.status import read_status
from pump.service.commands.steering import begin_drain
from pump.service.crew import Instances, absent
from pump.service.preflight import preflight_on_loop

RELOAD, DRAIN = b"reload\n", b"drain\n"
ITEMS_LEFT = 3  # the exit code of an instance that could not finish all of its max_messages
KILL_AFTER = 8.0  # so that the whole stop takes under 10 s; the journal has all
LONGEST_BACKOFF = 30.0

logger = logging.getLogger("pump")


class Supervisor:
    def __init__(
        self, settings: Settings, command: Sequence[str], write: Callable[[str], None], *, drain: bool
    ) -> None:
        """`command`, with two more options, starts an instance. `write` takes each line of their logs."""
        self.crew = Instances(settings)
        self.draining = drain
        self.items_left = False
        self._command = command
        self._write = write
        self._processes: dict[int, Process] = {}
        self._stopping = False
        self._stirred = asyncio.Event()

    def stop(self) -> None:
        self._stopping = True
        self._stirred.set()

    async def reload(self) -> None:
        """Each instance reads the file for itself, and raises the alarm if it is wrong."""
        old = self.crew.settings
        assert old.file
        try:
            new = Settings.load(old.file)
            changes.require_reloadable(old, new, supervised=True)
            await preflight_on_loop(new)
            self.crew.settings = new
        except Exception as error:  # whatever an edit sets off must not end pumps that work
            logger.error("the number of instances stays %d: %s", old.instances, explain(error))
        self._order(RELOAD)
        self._stirred.set()

    async def run(self) -> None:
        """Return when stopped, or when every instance has finished."""
        settings = self.crew.settings
        commands.offer_all()
        async with contextlib.AsyncExitStack() as stack:
            stack.enter_context(own(settings.state))
            await stack.enter_async_context(control.serving(settings.state, self._answer))
            if settings.monitor:
                from pump.service import web

                await stack.enter_async_context(web.serving(settings.monitor, self.crew))
            await self._keep_the_number(await stack.enter_async_context(asyncio.TaskGroup()))

    async def _keep_the_number(self, group: asyncio.TaskGroup) -> None:
        keepers: dict[int, asyncio.Task[None]] = {}
        while wanted := self._wanted():
            keepers = {instance: task for instance, task in keepers.items() if not task.done()}
            for instance in sorted(wanted - keepers.keys()):
                keepers[instance] = group.create_task(self._keep(instance), name=f"instance {instance}")
                keepers[instance].add_done_callback(lambda _: self._stirred.set())
            _dismiss([task for instance, task in keepers.items() if instance not in wanted])
            await wait_for(self._stirred, None)
        _dismiss(list(keepers.values()))

    def _wanted(self) -> set[int]:
        return (
            set() if self._stopping else set(range(1, self.crew.settings.instances + 1)) - self.crew.finished
        )

    async def _keep(self, instance: int) -> None:
        failures = 0
        while True:
            began = time.monotonic()
            try:
                with heartbeat.pipe() as ends:
                    code = await self._live(instance, *ends)
            except OSError as error:
                fate = f"could not be started: {explain(error)}"
            else:
                flows = self.crew.settings.flow
                if code in (0, ITEMS_LEFT) and (
                    self.draining or (flows and all(f.max_messages for f in flows))
                ):
                    self.items_left |= code == ITEMS_LEFT
                    return self.crew.finished.add(instance)
                fate = f"was ended by signal {-code}" if code < 0 else f"exited with code {code}"
            failures = 1 if time.monotonic() - began > LONGEST_BACKOFF else failures + 1
            wait = backoff(failures, longest=LONGEST_BACKOFF)
            logger.error("instance %d %s, and starts again in %.1f s", instance, fate, wait)
            await asyncio.sleep(wait)

    async def _live(self, instance: int, ours: int, theirs: int) -> int:
        """Return its exit code. If this is cancelled, the instance is stopped first."""
        command = [*self._command, "--instance", str(instance), "--heartbeat", str(theirs)]
        process = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stderr=PIPE, pass_fds=[theirs])
        assert process.stdin
        logger.info("instance %d is process %d", instance, process.pid)
        self._processes[instance] = process
        if self.draining:
            process.stdin.write(DRAIN)
        async with running(self._copy_log(process), f"log of instance {instance}") as copying:
            try:
                async with running(
                    _kill_if_frozen(instance, process, ours), f"heartbeat of instance {instance}"
                ):
                    return await process.wait()
            finally:
                del self._processes[instance]
                process.stdin.close()
                async with at_most(KILL_AFTER):
                    await process.wait()
                if process.returncode is None:
                    logger.error("instance %d has not stopped, and is killed", instance)
                    process.kill()
                await asyncio.wait([copying], timeout=0.2)  # a process that it has left may keep the pipe

    async def _copy_log(self, process: Process) -> None:
        assert process.stderr
        rest = b""
        while data := await process.stderr.read(65_536):
            *lines, rest = (rest + data).split(b"\n")
            for line in lines:
                self._write(line.decode(errors="backslashreplace"))

    def _order(self, order: bytes) -> None:
        for process in self._processes.values():
            if process.stdin and not process.stdin.is_closing():
                process.stdin.write(order)

    async def _answer(self, request: control.Request) -> Any:
        shares = await self.crew.shares()
        answer = await self.crew.relay(request, shares)
        if request.command == read_status.__name__:
            return control.result_of(read_status, answer).lacking(absent(shares))
        if request.command == begin_drain.__name__:
            self.draining = True
            self._order(DRAIN)
        return answer


async def _kill_if_frozen(instance: int, process: Process, descriptor: int) -> None:
    await heartbeat.until_silent(descriptor)
    logger.error(
        "instance %d is frozen, and is killed: it was stopped, or an async hook blocks its loop", instance
    )
    with contextlib.suppress(ProcessLookupError):
        process.kill()


def _dismiss(keepers: list[asyncio.Task[None]]) -> None:
    for task in keepers:
        if not task.cancelling():  # a second time would cut its instance's stop short
            task.cancel()

"""`instances = N`: starts the pumps, restarts those that fail or freeze, and answers for them all.

An instance takes orders on its standard input, and stops when that ends: so none outlives this process.
"""

import asyncio
import contextlib
import logging
import signal
import socket
from collections.abc import Callable, Sequence
from typing import Any

from pump.background import running, wait_for
from pump.config.settings import Settings
from pump.errors import PumpError, TransientError, explain
from pump.journal.state_lock import lock_state
from pump.processes.child import ChildProcess, spawn
from pump.retry import keep_trying
from pump.service import commands, control, heartbeat, reload
from pump.service.checks.preflight import preflight_on_loop
from pump.service.commands.status import read_status
from pump.service.commands.steering import begin_drain
from pump.service.instances import ChildPumps, absent
from pump.service.stand_in import handover

RELOAD, DRAIN = b"reload\n", b"drain\n"
ITEMS_LEFT = 3  # the exit code of an instance that could not finish all of its max_messages
KILL_AFTER = 8.0  # so that the whole stop takes under 10 s; the journal has all
LONGEST_BACKOFF = 30.0

logger = logging.getLogger("pump")


class Supervisor:
    """Runs `instances` pump processes, and restarts those that end."""

    def __init__(
        self, settings: Settings, command: Sequence[str], write: Callable[[str], None], *, drain: bool
    ) -> None:
        """`command`, with two more options, starts an instance. `write` takes each line of their logs."""
        self.group = ChildPumps(settings)
        self.draining = drain
        self.items_left = False
        self._command = command
        self._write = write
        self._orders: dict[int, asyncio.StreamWriter] = {}
        self._stopping = False
        self._changed = asyncio.Event()

    def stop(self) -> None:
        self._stopping = True
        self._changed.set()

    async def reload(self) -> None:
        """Each instance reads the file for itself, and raises the alarm if it is wrong."""
        old = self.group.settings
        assert old.file
        try:
            new = Settings.load(old.file)
            reload.require_reloadable(old, new, supervised=True)
            await preflight_on_loop(new)
            self.group.settings = new
        except Exception as error:  # whatever an edit sets off must not end pumps that work
            logger.error("the number of instances stays %d: %s", old.instances, explain(error))
        self._order(RELOAD)
        self._changed.set()

    async def run(self) -> None:
        """Return when stopped, or when every instance has finished."""
        settings = self.group.settings
        commands.offer_all()
        async with contextlib.AsyncExitStack() as stack:

            async def lock() -> None:
                stack.enter_context(lock_state(settings.state))

            await handover.take(settings.state, lock)
            await stack.enter_async_context(control.serving(settings.state, self._answer))
            if settings.monitor:
                from pump.service.console import server

                await stack.enter_async_context(server.serving(settings.monitor, self.group))
            await self._keep_instances(await stack.enter_async_context(asyncio.TaskGroup()))

    async def _keep_instances(self, group: asyncio.TaskGroup) -> None:
        keepers: dict[int, asyncio.Task[None]] = {}
        while wanted := self._wanted():
            keepers = {instance: task for instance, task in keepers.items() if not task.done()}
            for instance in sorted(wanted - keepers.keys()):
                keepers[instance] = group.create_task(self._keep(instance), name=f"instance {instance}")
                keepers[instance].add_done_callback(lambda _: self._changed.set())
            _cancel([task for instance, task in keepers.items() if instance not in wanted])
            await wait_for(self._changed, None)
        _cancel(list(keepers.values()))

    def _wanted(self) -> set[int]:
        return (
            set()
            if self._stopping
            else set(range(1, self.group.settings.instances + 1)) - self.group.finished
        )

    async def _keep(self, instance: int) -> None:
        """Run an instance again and again, until it has finished its work."""

        async def attempt() -> None:
            try:
                code = await self._live(instance)
            except OSError as error:
                raise TransientError(f"could not be started: {explain(error)}") from None
            flows = self.group.settings.flow
            may_finish = self.draining or (flows and all(flow.max_messages for flow in flows))
            if not (may_finish and code in (0, ITEMS_LEFT)):
                raise TransientError(
                    f"was ended by signal {-code}" if code < 0 else f"exited with code {code}"
                )
            self.items_left |= code == ITEMS_LEFT
            self.group.finished.add(instance)

        def on_failure(error: PumpError, delay: float) -> None:
            logger.error("instance %d %s, and starts again in %.1f s", instance, error, delay)

        await keep_trying(attempt, on=TransientError, longest=LONGEST_BACKOFF, on_failure=on_failure)

    async def _live(self, instance: int) -> int:
        """Run an instance once, and return its exit code. Cancelling this stops the instance."""
        async with contextlib.AsyncExitStack() as stack:
            beats, their_beats = stack.enter_context(heartbeat.pipe())
            ours, theirs = map(
                stack.enter_context, socket.socketpair()
            )  # orders go out, and its log comes back
            log, orders = await asyncio.open_unix_connection(sock=ours)
            stack.callback(orders.close)
            copying = await stack.enter_async_context(
                running(self._copy_log(log), f"log of instance {instance}")
            )
            stack.push_async_callback(
                asyncio.wait, [copying], timeout=0.2
            )  # a process that it has left may keep the socket
            command = [*self._command, "--instance", str(instance), "--heartbeat", str(their_beats)]
            # It needs no reaper: it stops in good order when its standard input ends.
            child = await stack.enter_async_context(
                spawn(
                    command,
                    grace=KILL_AFTER,
                    reaper=None,
                    stdin=theirs,
                    stderr=theirs,
                    pass_fds=[their_beats],
                )
            )
            theirs.close()
            logger.info("instance %d is process %d", instance, child.pid)
            self._orders[instance] = orders
            stack.callback(self._orders.pop, instance)
            if self.draining:
                orders.write(DRAIN)
            async with running(_kill_if_frozen(instance, child, beats), f"heartbeat of instance {instance}"):
                return await child.wait() or 0

    async def _copy_log(self, log: asyncio.StreamReader) -> None:
        rest = b""
        with contextlib.suppress(ConnectionResetError):  # it ended with an order unread
            while data := await log.read(65_536):
                *lines, rest = (rest + data).split(b"\n")
                for line in lines:
                    self._write(line.decode(errors="backslashreplace"))

    def _order(self, order: bytes) -> None:
        for orders in self._orders.values():
            if not orders.is_closing():
                orders.write(order)

    async def _answer(self, request: control.CommandRequest) -> Any:
        shares = await self.group.shares()
        answer = await self.group.relay(request, shares)
        if request.command == read_status.__name__:
            return control.result_of(read_status, answer).lacking(absent(shares))
        if request.command == begin_drain.__name__:
            self.draining = True
            self._order(DRAIN)
        return answer


async def _kill_if_frozen(instance: int, child: ChildProcess, descriptor: int) -> None:
    await heartbeat.until_silent(descriptor)
    logger.error(
        "instance %d is frozen, and is killed: it was stopped, or an async hook blocks its loop", instance
    )
    child.signal(signal.SIGKILL)


def _cancel(keepers: list[asyncio.Task[None]]) -> None:
    for task in keepers:
        if not task.cancelling():  # a second time would cut its instance's stop short
            task.cancel()

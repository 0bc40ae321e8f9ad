"""Seeing work that was started by hand through to its end, whether or not a pump is running."""

import asyncio
import socket
import sys
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from pump.background import running
from pump.config.endpoint import hide_secrets
from pump.config.settings import Settings
from pump.config.tasks import CRASH, SUCCESS
from pump.errors import SettingsError
from pump.events import Events
from pump.journal import open_journal
from pump.journal.workflow.jobs import JobResult
from pump.monitor.log import log
from pump.notify.notifier import Notifier
from pump.service import commands, control
from pump.service.commands.workflow import end_job, hold_job, is_chain_open, runs_elsewhere, tell_manager
from pump.service.control import CommandContext, run_command
from pump.service.stand_in.waiter import Waiter
from pump.workflow.commands import worker_init
from pump.workflow.detached.sweeping import sweep
from pump.workflow.graph import TaskGraph
from pump.workflow.launcher import serve
from pump.workflow.runner import Runner
from pump.workflow.workers import channel, manual

POLL = 0.1


async def wait_for_chain(settings: Settings, root: int) -> None:
    """Return when a chain has ended. Its jobs run here until a service is seen."""
    if not await control.is_running(settings.state) and await run_command(settings, runs_elsewhere):
        while await run_command(settings, is_chain_open, root=root):
            await asyncio.sleep(5 * POLL)  # each question is a login
        return
    waiter = Waiter(settings)
    async with waiter.standing_in(partial(_run_chain, root)):
        while await waiter.read(is_chain_open, root=root):
            await asyncio.sleep(POLL)


async def _run_chain(root: int, settings: Settings, done: asyncio.Event) -> None:
    """The stand-in that runs the jobs of one chain, and nothing else."""
    events = Events()
    commands.offer_all()
    async with open_journal(settings, events) as journal:
        context, notifier = CommandContext(settings, journal), Notifier(settings, journal.database)
        runner = Runner(TaskGraph(settings, journal.database), events, root)
        with events.listening(log):
            async with (
                control.serving(settings.state, control.local_handler(lambda: context)),
                running(runner.run(), "jobs") as jobs,
            ):
                try:
                    await done.wait()
                finally:
                    runner.stop()
                    await asyncio.wait([jobs])
        await notifier.send()
        await sweep(runner.chain)


class ManualWorkerHost:
    """Looks after one worker that was started by hand, as the runner does for those that it starts."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._debug = False
        self._job = 0
        self._section = ""
        self._result = JobResult(CRASH, "the worker ended without a result")

    async def attend(self, connection: socket.socket) -> int:
        """Return when the worker has gone: the root of a chain that nobody else will go on with, or 0."""
        await serve(connection, self._answer)
        result = msgspec.structs.replace(self._result, error=hide_secrets(self._result.error))
        if self._job:
            return await run_command(self._settings, end_job, job=self._job, result=result)
        if result.outcome == SUCCESS and not self._debug:
            await self._tell(SUCCESS, result.payload)
        return 0

    async def _answer(self, subject: str, fields: dict[str, Any]) -> object:
        if subject == channel.HELLO:
            return await self._greet(msgspec.convert(fields, manual.Hello))
        if subject == channel.TELL:
            return await self._tell(fields["message"], fields["payload"])
        if subject == channel.LAUNCH:
            return "a worker that is started with python -m cannot launch another: use pump worker"
        if subject == channel.END:  # its log is before the eyes of whoever has started it
            self._result = JobResult(**fields)
        return None

    async def _greet(self, hello: manual.Hello) -> dict[str, Any]:
        settings = self._settings
        task, fields = manual.recognise(settings, hello)
        self._section = (task.checklist_key or task.name) if task else hello.name
        self._debug = hello.values["debug"]
        if settings.system and hello.name in settings.system.workers and not self._debug:
            raise SettingsError(f"start a worker of the system with: pump worker SETTINGS {hello.module} ...")
        if task and task.active and not self._debug:
            key, each = manual.job_of(settings, task, fields)
            self._job = await run_command(settings, hold_job, name=task.name, key=key, each=each)
        if not (self._job or self._debug):
            print(
                "No active task has this worker with these arguments: nothing will follow it.",
                file=sys.stderr,
            )
        init = worker_init(settings, task or next(iter(manual.tasks_of(settings, hello)), None))
        return {name: str(value) if isinstance(value, Path) else value for name, value in init.items()}

    async def _tell(self, message: str, payload: Any) -> Any:
        return await run_command(
            self._settings,
            tell_manager,
            job=self._job,
            section=self._section,
            message=message,
            payload=payload,
        )

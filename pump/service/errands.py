"""Seeing work that was started by hand through to its end, whether or not a pump is running."""

import asyncio
import contextlib
import socket
import sys
from typing import Any

import msgspec

from pump.background import running
from pump.config.endpoint import hide_secrets
from pump.config.settings import Settings
from pump.config.tasks import CRASH, SUCCESS
from pump.errors import InUseError
from pump.events import Events
from pump.journal import open_journal
from pump.journal.jobs import Ending
from pump.monitor.log import log
from pump.service import commands, control
from pump.service.commands.workflow import chain_goes_on, end_job, hold_job, runs_elsewhere, tell_manager
from pump.service.control import Desk, ask
from pump.workflow import by_hand, calls, link
from pump.workflow.chain import Chain
from pump.workflow.notices import Notifier
from pump.workflow.process import converse
from pump.workflow.runner import Runner

POLL = 0.1


async def see_through(settings: Settings, root: int) -> None:
    """Return when a chain has ended. While no pump is there to run its jobs, they run here."""
    while True:
        if not (await control.is_running(settings.state) or await ask(settings, runs_elsewhere)):
            with contextlib.suppress(InUseError):
                return await _stand_in(settings, root)
        if not await ask(settings, chain_goes_on, root=root):
            return None
        await asyncio.sleep(5 * POLL if settings.journal else POLL)  # each question may be a login


async def _stand_in(settings: Settings, root: int) -> None:
    events = Events()
    commands.offer_all()
    async with open_journal(settings, events) as journal:
        desk, notifier = Desk(settings, journal), Notifier(settings, journal.database)
        runner = Runner(Chain(settings, journal.database), events, root)
        with events.listening(log):
            async with (
                control.serving(settings.state, control.at(lambda: desk)),
                running(runner.run(), "jobs") as jobs,
            ):
                try:
                    while not jobs.done() and await chain_goes_on(desk, root=root):
                        await asyncio.sleep(POLL)
                finally:
                    runner.stop()
                    await asyncio.wait([jobs])
        await notifier.send()


class Manager:
    """Looks after one worker that was started by hand, as the runner does for those that it starts."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._debug = False
        self._job = 0
        self._section = ""
        self._ending = Ending(CRASH, "the worker ended without a result")

    async def attend(self, connection: socket.socket) -> int:
        """Return when the worker has gone: the root of a chain that nobody else will go on with, or 0."""
        await converse(connection, self._answer)
        ending = msgspec.structs.replace(self._ending, error=hide_secrets(self._ending.error))
        if self._job:
            return await ask(self._settings, end_job, job=self._job, ending=ending)
        if ending.outcome == SUCCESS and not self._debug:
            await self._tell(SUCCESS, ending.payload)
        return 0

    async def _answer(self, subject: str, fields: dict[str, Any]) -> object:
        if subject == link.HELLO:
            return await self._greet(msgspec.convert(fields, by_hand.Hello))
        if subject == link.TELL:
            return await self._tell(fields["message"], fields["payload"])
        self._ending = Ending(**fields)
        return None

    async def _greet(self, hello: by_hand.Hello) -> dict[str, Any]:
        settings = self._settings
        task, fields = by_hand.recognise(settings, hello)
        self._section = (task.checklist_key or task.name) if task else hello.name
        self._debug = hello.values["debug"]
        if task and task.active and not self._debug:
            key, each = by_hand.job_of(settings, task, fields)
            self._job = await ask(settings, hold_job, name=task.name, key=key, each=each)
        if not (self._job or self._debug):
            print(
                "No active task has this worker with these arguments: nothing will follow it.",
                file=sys.stderr,
            )
        return calls.worker_brief(settings, task or next(iter(by_hand.tasks_of(settings, hello)), None))

    async def _tell(self, message: str, payload: Any) -> Any:
        return await ask(
            self._settings,
            tell_manager,
            job=self._job,
            section=self._section,
            message=message,
            payload=payload,
        )

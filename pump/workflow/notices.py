"""One notice for each incident. It goes through the journal, so a mail server's outage only delays it."""

import asyncio
import logging
import socket
import time
from collections import defaultdict, deque
from collections.abc import Sequence
from functools import partial

import msgspec

from pump.background import wait_for
from pump.config.settings import Settings
from pump.config.triggers import Scheduled
from pump.errors import explain, printable
from pump.events import Event, Kind
from pump.journal import outbox
from pump.journal.database import Database, Transaction
from pump.journal.outbox import Letter
from pump.retry import backoff
from pump.routing.versions import digest
from pump.workflow.attempt import step_name
from pump.workflow.channels import TIMEOUT, Notice, channels_of

logger = logging.getLogger("pump")

GIVE_UP = 86_400.0
SAME_ALARM = 60.0  # the same words within this long are one incident, as when several pumps raise it
LOOK_AGAIN = 30.0  # for what another pump has left unsent

_ERRORS = frozenset({Kind.JOB_DEAD, Kind.SET_EXPIRED})
_SUCCESSES = frozenset({Kind.JOB_DONE, Kind.SET_COMPLETE})
_ALARMS = frozenset({Kind.ALARM, Kind.QUEUE_LOST})
_KINDS = _ERRORS | _SUCCESSES | _ALARMS
_DEATHS = frozenset({Kind.DEAD, Kind.REFUSED})
_HEEDED = _KINDS | _DEATHS
_WANTED = {"error": _ERRORS, "success": _SUCCESSES, "always": _KINDS, "never": frozenset[Kind]()}


class Notifier:
    def __init__(self, settings: Settings, database: Database) -> None:
        self._database = database
        self._heard: deque[Event] = deque(maxlen=100_000)  # only fills while the journal cannot be written
        self._only_tasks = defaultdict[str, bool](lambda: True)  # by flow, since its last dead-list alarm
        self._news = asyncio.Event()
        self._wake = asyncio.Event()
        self._sending = asyncio.Lock()
        self.reconfigure(settings)

    def reconfigure(self, settings: Settings) -> None:
        self._settings = settings
        self._specs: dict[str, Scheduled] = {**settings.tasks, **settings.sets}
        self._common = channels_of(settings, settings.notices)
        self._own = {name: channels_of(settings, spec) for name, spec in self._specs.items()}
        self._channels = self._common | {key: c for own in self._own.values() for key, c in own.items()}
        self._wake.set()

    def __call__(self, event: Event) -> None:
        if self._channels and event.kind in _HEEDED and self._is_news(event):
            self._heard.append(event)
            self._news.set()

    def _is_news(self, event: Event) -> bool:
        """An item that a task has failed makes the dead list grow, but that is the task's incident."""
        if event.kind in _DEATHS:
            self._only_tasks[event.flow] &= event.step.startswith(step_name(""))
            return False
        return not (
            event.kind is Kind.ALARM
            and event.subject == "dead list"
            and self._only_tasks.pop(event.flow, False)
        )

    async def keep_filing(self) -> None:
        while True:
            await wait_for(self._news, None)
            await self.file()

    async def file(self) -> None:
        """Put what has been heard into the journal."""
        if events := list(self._heard):
            self._heard.clear()
            await self._database.run(partial(self._record, events, time.time()), lock=outbox.LOCK)
            self._wake.set()

    def _record(self, events: Sequence[Event], now: float, transaction: Transaction) -> None:
        for event in events:
            spec = None if event.kind in _ALARMS else self._specs.get(event.step)
            if event.kind is Kind.JOB_DONE:
                outbox.close(transaction, _incident(msgspec.structs.replace(event, kind=Kind.JOB_DEAD)))
            if event.kind in (_WANTED[spec.notify] if spec else _ALARMS | _ERRORS):
                channels = self._common | (self._own.get(spec.name, {}) if spec else {})
                lasts = self._settings.remember_runs if event.kind is Kind.JOB_DEAD else SAME_ALARM
                record = msgspec.msgpack.encode(_notice(event))
                outbox.add(
                    transaction, [Letter(_incident(event), c, record, 0, now + lasts) for c in channels], now
                )

    async def keep_sending(self) -> None:
        while True:
            wait = None
            if self._channels:
                await self.send()
                due = await self._database.run(outbox.next_due)
                wait = LOOK_AGAIN if due is None else min(max(due - time.time(), 0.05), LOOK_AGAIN)
            await wait_for(self._wake, wait)

    async def send(self) -> None:
        """Try each notice that is due."""
        async with self._sending:
            while self._channels and (letters := await self._take()):
                await asyncio.gather(*map(self._deliver, letters))

    async def _take(self) -> list[Letter]:
        now = time.time()
        return await self._database.run(lambda t: outbox.take(t, now, now + 2 * TIMEOUT, 8), lock=outbox.LOCK)

    async def _deliver(self, letter: Letter) -> None:
        notice, due = msgspec.msgpack.decode(letter.record, type=Notice), None
        if channel := self._channels.get(letter.channel):
            try:
                async with asyncio.timeout(1.5 * TIMEOUT):
                    await channel.send(notice)
            except Exception as error:
                letter = letter._replace(attempts=letter.attempts + 1)
                due = time.time() + backoff(letter.attempts) if time.time() < notice.time + GIVE_UP else None
                fate = "it will be tried again" if due else "giving up"
                logger.warning(
                    printable(f"pump: a notice to {channel.name} failed, {fate}: {explain(error)}")
                )
        await self._database.run(lambda t: outbox.defer(t, letter, due), lock=outbox.LOCK)


def _incident(event: Event) -> bytes:
    """A job that fails again and again, in whatever words, is one incident until it has succeeded."""
    particular = (
        "" if event.kind is Kind.JOB_DEAD else event.detail if event.kind in _ALARMS else str(event.time)
    )
    return digest(*map(ascii, (event.kind.value, event.flow, event.step, event.subject, particular)))


def _notice(event: Event) -> Notice:
    return Notice(
        kind=event.kind.value,
        flow=event.flow,
        name=event.step,
        subject=printable(event.subject),
        path=printable(event.path),
        detail=printable(event.detail),
        host=socket.gethostname(),
        time=event.time,
    )

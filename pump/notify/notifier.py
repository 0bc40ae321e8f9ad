"""One notice for each incident. It goes through the journal, so a mail server's outage only delays it."""

import asyncio
import logging
import socket
import time
from collections import deque

import msgspec

from pump.background import wait_for
from pump.config.endpoint import hide_secrets
from pump.config.settings import Settings
from pump.config.task_or_set import TaskOrSet
from pump.errors import explain, printable
from pump.events import Event, Kind
from pump.journal import outbox
from pump.journal.database import Database, Transaction
from pump.journal.decoding import Undecodable, decode
from pump.journal.outbox import PendingNotice
from pump.notify.channels import TIMEOUT, Notice, channels_of
from pump.processes.last_line import with_last_line
from pump.retry import backoff
from pump.routing.versions import digest

logger = logging.getLogger("pump")

GIVE_UP = 86_400.0
SAME_ALARM = 60.0  # the same words within this long are one incident, as when several pumps raise it
LOOK_AGAIN = 30.0  # for what another pump has left unsent
DEAD_LIST = "dead list"  # the subject of its alarm

_ERRORS = frozenset({Kind.JOB_DEAD, Kind.SET_EXPIRED})
_SUCCESSES = frozenset({Kind.JOB_DONE, Kind.SET_COMPLETE})
_ALARMS = frozenset({Kind.ALARM, Kind.QUEUE_LOST})
_KINDS = _ERRORS | _SUCCESSES | _ALARMS
_WANTED = {"error": _ERRORS, "success": _SUCCESSES, "always": _KINDS, "never": frozenset[Kind]()}


class NoticeWriter:
    """Puts notices into the journal, for one version of the settings."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._specs: dict[str, TaskOrSet] = {**settings.tasks, **settings.sets}
        self._common = channels_of(settings, settings.notices)
        self._own = {name: channels_of(settings, spec) for name, spec in self._specs.items()}
        self.channels = self._common | {key: c for own in self._own.values() for key, c in own.items()}

    def add(self, transaction: Transaction, event: Event) -> None:
        """File the event's notices, if it has any, in a transaction that holds `outbox.LOCK`."""
        if not self.channels:
            return
        spec, now = None if event.kind in _ALARMS else self._specs.get(event.step), time.time()
        if event.kind is Kind.JOB_DONE:
            outbox.close(transaction, _incident(msgspec.structs.replace(event, kind=Kind.JOB_DEAD)))
        if event.kind in (_WANTED[spec.notify] if spec else _ALARMS | _ERRORS):
            channels = self._common | (self._own.get(spec.name, {}) if spec else {})
            lasts = self._settings.remember_runs if event.kind is Kind.JOB_DEAD else SAME_ALARM
            record = msgspec.msgpack.encode(_notice(event))
            outbox.add(
                transaction,
                [PendingNotice(_incident(event), c, record, 0, now + lasts) for c in channels],
                now,
            )


class Notifier:
    """Sends the journal's notices. As a listener, it also files the alarms that no transaction has caused."""

    def __init__(self, settings: Settings, database: Database) -> None:
        self._database = database
        self._heard: deque[Event] = deque(maxlen=100_000)  # only fills while the journal cannot be written
        self._news = asyncio.Event()
        self._wake = asyncio.Event()
        self._sending = asyncio.Lock()
        self.reconfigure(settings)

    def reconfigure(self, settings: Settings) -> None:
        self._writer = NoticeWriter(settings)
        self._channels = self._writer.channels
        self._wake.set()

    def __call__(self, event: Event) -> None:
        if self._channels and event.kind in _KINDS:
            if event.kind in _ALARMS and event.subject != DEAD_LIST:
                self._heard.append(event)
                self._news.set()
            else:  # it was filed with its cause
                self._wake.set()

    async def keep_saving(self) -> None:
        while True:
            await wait_for(self._news, None)
            await self.file()

    async def file(self) -> None:
        """Put what has been heard into the journal."""

        def work(transaction: Transaction) -> None:
            for event in events:
                self._writer.add(transaction, event)

        if events := list(self._heard):
            self._heard.clear()
            await self._database.run(work, lock=outbox.LOCK)
            self._wake.set()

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
            while self._channels and (pending := await self._take()):
                await asyncio.gather(*map(self._deliver, pending))

    async def _take(self) -> list[PendingNotice]:
        now = time.time()
        return await self._database.run(lambda t: outbox.take(t, now, now + 2 * TIMEOUT, 8), lock=outbox.LOCK)

    async def _deliver(self, pending: PendingNotice) -> None:
        notice, due = _read(pending), None
        if channel := self._channels.get(pending.channel):
            try:
                async with asyncio.timeout(1.5 * TIMEOUT):
                    await channel.send(notice)
            except Exception as error:
                pending = pending._replace(attempts=pending.attempts + 1)
                due = time.time() + backoff(pending.attempts) if time.time() < notice.time + GIVE_UP else None
                fate = "it will be tried again" if due else "giving up"
                logger.warning(
                    printable(f"pump: a notice to {channel.name} failed, {fate}: {explain(error)}")
                )
        await self._database.run(lambda t: outbox.defer(t, pending, due), lock=outbox.LOCK)


def _read(pending: PendingNotice) -> Notice:
    """The stored notice, or in place of a damaged one, an alarm that says so."""
    if not isinstance(notice := decode(Notice, pending.record), Undecodable):
        return notice
    detail = f"a notice is lost: {notice}. `pump retry list` and `pump sets` show what has failed"
    logger.error(detail)
    return _notice(
        Event(Kind.ALARM, subject="notices", detail=detail, time=min(time.time(), pending.keep_until))
    )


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
        subject=printable(hide_secrets(event.subject)),
        path=printable(event.path),
        detail=printable(hide_secrets(with_last_line(event.detail, event.last_line))),
        host=socket.gethostname(),
        time=event.time,
    )

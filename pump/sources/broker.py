"""A subscription to a broker, as a source."""

import re
import secrets
import socket
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import msgspec

from pump.brokers import open_broker
from pump.brokers.base import Binding, Queue, Subscription
from pump.brokers.login import ANONYMOUS, exchange_of, user_of
from pump.config.brokers import BrokerSource, is_mqtt
from pump.config.remote import Remotes
from pump.errors import SettingsError
from pump.events import Event, Events, Kind
from pump.routing.origins import Trust
from pump.sources.base import Feed, Notebook
from pump.sources.queues import Record, Wish, heirs, name_queues, revise
from pump.sources.sessions import Adopter, Roster

EXPIRE = 7 * 86_400
ANONYMOUS_EXPIRE = 86_400  # a queue on a public broker goes on filling there after every trial
ANONYMOUS_LIMIT = 10_000  # messages that Datamart keeps in a queue


class _BrokerFeed:
    """A subscription as a feed. Each count of its backlog is also passed to `on_backlog`."""

    def __init__(
        self,
        subscription: Subscription | Adopter,
        public: bool,
        on_backlog: Callable[[int], None] = lambda _: None,
    ) -> None:
        self.trust = Trust.PUBLIC if public else Trust.PRIVATE
        self.take = subscription.take
        self.keep_alive = subscription.keep_alive
        self.take_overdue = subscription.take_overdue
        self.ack = subscription.ack
        self._count = subscription.backlog
        self._on_backlog = on_backlog

    async def backlog(self) -> int | None:
        if (backlog := await self._count()) is not None:
            self._on_backlog(backlog)
        return backlog


class BrokerFeedSource:
    """Names the queue, and keeps its bindings in step with the settings."""

    def __init__(
        self,
        settings: BrokerSource,
        *,
        flow: str,
        prefetch: int,
        remotes: Remotes,
        notebook: Notebook,
        events: Events,
        journal_id: str,
        instance: int,
        siblings: Sequence[BrokerSource],
        everyone: Iterable[BrokerSource] = (),
    ) -> None:
        """`siblings` are the broker sources of this flow, and `everyone` those of all flows."""
        url = settings.url
        self._settings = settings
        self._flow = flow
        self._prefetch = prefetch
        self._notebook = notebook
        self._events = events
        self._broker = open_broker(url, remotes, mqtt_version=settings.mqtt_version)
        self._alarmed: set[str] = set()
        self._overflowing = False
        self._roster: Roster | None = None

        neighbours = [other for other in siblings if _place(other) == _place(settings)]
        twins = [at for at, other in enumerate(neighbours) if other is settings]
        self._position = twins[0] if twins else neighbours.index(settings)
        self._wishes = [_wish(other, remotes) for other in neighbours]
        self._named = {other.queue for other in everyone if other.queue and _place(other) == _place(settings)}
        self._key = f"queue {_place(settings)} "

        user = user_of(url, remotes.find(url))
        self._default = _plain(f"q_{user or ANONYMOUS}.pump.{flow}.{journal_id}")
        self._anonymous = user == ANONYMOUS
        mqtt = is_mqtt(url)
        # An MQTT session has room for one client: pumps take turns at it, or have one each and share.
        sharing = mqtt and settings.share is not None and not _is_sr3_session(settings)
        self._suffix = _plain(f".{socket.gethostname()}.{max(instance, 1)}") if sharing else ""
        self.exclusive = mqtt and not sharing
        self.short_queue = mqtt or self._anonymous
        self.name = f"{url} #{self._position + 1}" if self._position else str(url)
        if mqtt and settings.queue and [other.queue for other in neighbours].count(settings.queue) > 1:
            raise SettingsError(
                f'flow "{flow}": two sources on {url} have the queue "{settings.queue}", and would keep '
                "disconnecting each other: give each its own, or list all the topics in one source"
            )

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Feed]:
        notes = await self._notebook.read()
        name, record, former = await self._plan(notes)
        queue = self._queue(name, record)
        roster = self._roster = self._roster or self._roster_of(name)
        sessions = roster.signatures(notes)
        if self._suffix and roster.was_taken(self._suffix, sessions):
            self._suffix = f".{secrets.token_hex(4)}"  # two pumps would disconnect each other for ever
        async with AsyncExitStack() as stack:
            session = replace(queue, name=name + self._suffix)
            subscription = await stack.enter_async_context(self._broker.subscribe(session))
            self._report(subscription, session.name, used=self._suffix in sessions)
            await roster.sign(self._suffix)
            reader: Subscription | Adopter = subscription
            if self._suffix or sessions.keys() - {""}:
                adopter = Adopter(reader, self._broker, queue, self._suffix, roster, self._alarm)
                reader = await stack.enter_async_context(aclosing(adopter))
            elif record.stale:  # only with a single session is it known that they are all gone
                await self._notebook.write({self._key + name: msgspec.json.encode(Record(record.wanted))})
            for old in former:  # only now that the new queue is bound may they be unbound
                adopter = Adopter(reader, self._broker, old, None, self._roster_of(old.name), self._alarm)
                reader = await stack.enter_async_context(aclosing(adopter))
            yield _BrokerFeed(reader, subscription.public, partial(self._check_backlog, name))

    def queues(self, notes: Mapping[str, bytes]) -> set[str]:
        """The `Used.key` of each queue that this source reads: its own, and those that it drains."""
        names, inherited = self._assign(self._records(notes))
        return {self._key + name for name in (names[self._position], *inherited)}

    @asynccontextmanager
    async def tap(self) -> AsyncIterator[Feed]:
        """The same topics on a queue of its own, which takes nothing from the flow and is not kept."""
        name = f"{(self._settings.queue or self._default)[:200]}.tap.{secrets.token_hex(4)}"
        queue = replace(self._queue(name, Record()), share=None, temporary=True)
        async with self._broker.subscribe(queue) as subscription:
            yield _BrokerFeed(subscription, subscription.public)

    def _queue(self, name: str, record: Record) -> Queue:
        settings = self._settings
        return Queue(
            name=name,
            exchange=settings.exchange,
            topics=settings.topics,
            stale=tuple(record.stale),
            prefetch=self._prefetch,
            expire=settings.expire or (ANONYMOUS_EXPIRE if self._anonymous else EXPIRE),
            type=settings.queue_type,
            share=settings.share,
        )

    def _roster_of(self, name: str) -> Roster:
        return Roster(self._notebook, f"used {self._key}{name}|")

    def _records(self, notes: Mapping[str, bytes]) -> dict[str, Record]:
        return {
            key.removeprefix(self._key): msgspec.json.decode(note, type=Record)
            for key, note in notes.items()
            if key.startswith(self._key)
        }

    def _assign(self, records: Mapping[str, Record]) -> tuple[list[str], list[str]]:
        """The queue of each of the flow's sources on this broker, and the old queues that this one drains."""
        names = name_queues(self._wishes, records, self._default)
        found = heirs(self._wishes, {*names, *self._named}, records, self._default)
        return names, [name for name, at in found.items() if at == self._position]

    async def _plan(self, notes: dict[str, bytes]) -> tuple[str, Record, list[Queue]]:
        """Write down the plan for all sources on this broker before binding, so no binding is forgotten.

        Return this source's queue and its record, and the old queues that it has still to drain.
        """
        records = self._records(notes)
        names, inherited = self._assign(records)
        revised = revise(self._wishes, names, records)
        changed = {name: record for name, record in revised.items() if record != records.get(name)}
        if changed:
            await self._notebook.write(
                {self._key + name: msgspec.json.encode(r) for name, r in changed.items()}
            )
        name = names[self._position]
        former = [
            self._queue(old, records[old]) for old in inherited if self._roster_of(old).signatures(notes)
        ]
        return name, revised[name], former

    def _report(self, subscription: Subscription, queue: str, *, used: bool) -> None:
        # The in-process broker is new in every process, and nothing is announced on it in between.
        if subscription.created and used and self._settings.url.scheme != "memory":
            detail = f'queue "{queue}" was gone and has been created anew: what it held or missed is lost'
            self._events.emit(Event(Kind.QUEUE_LOST, self._flow, self.name, detail))
        if subscription.clash:
            self._alarm(subscription.clash)
        # A queue that drops its oldest messages stays exactly at its limit, which is a round number.
        self._check_backlog(queue, subscription.found, suspect=subscription.found % 1000 == 0)

    def _check_backlog(self, queue: str, backlog: int, *, suspect: bool = False) -> None:
        """Raise one alarm for each time that the queue seems to reach a limit. No broker says that it has."""
        suspect = suspect or (self._anonymous and backlog >= 0.9 * ANONYMOUS_LIMIT)
        if backlog and suspect and not self._overflowing:
            self._overflowing = True
            detail = (
                f'queue "{queue}" holds {backlog:,} messages and may have overflowed: a broker drops what '
                f"exceeds its limit, which on Datamart is {ANONYMOUS_LIMIT:,}. Check for missing files, "
                "and bind narrower topics"
            )
            self._events.emit(Event(Kind.ALARM, self._flow, self.name, detail))
        elif not suspect and backlog < ANONYMOUS_LIMIT / 2:
            self._overflowing = False

    def _alarm(self, detail: str) -> None:
        """Raise an alarm once, however often its cause is met again."""
        if detail not in self._alarmed:
            self._alarmed.add(detail)
            self._events.emit(Event(Kind.ALARM, self._flow, self.name, detail))


class Used(NamedTuple):
    """A queue, or one of its MQTT sessions, that a flow has read."""

    key: str  # the same for all the sessions of a queue, in whichever flow
    broker: str
    name: str


def used_queues(notes: Iterable[str]) -> list[Used]:
    """The queues that the names of a flow's notes show it to have read."""
    found = (re.fullmatch(r"used (queue (\S+) (.+))\|(.*)", note) for note in sorted(notes))
    return [Used(each[1], each[2], each[3] + each[4]) for each in found if each]


def _is_sr3_session(source: BrokerSource) -> bool:
    """It must keep its name. Left behind, it would hold its backlog and go on taking a part of the feed."""
    return bool(re.fullmatch(rf"{re.escape(source.share or '')}_i\d\d", source.queue or ""))


def _place(source: BrokerSource) -> str:
    """Where a queue's name is unique. With or without TLS, on the usual ports, a broker is the same one."""
    url = source.url
    server = url.server.partition("://")[2]
    return (
        f"mqtt://{server}"
        if is_mqtt(url)
        else f"{url.scheme.removesuffix('s')}://{server}/{url.path.strip('/')}"
    )


def _wish(source: BrokerSource, remotes: Remotes) -> Wish:
    exchange = exchange_of(source.url, remotes.find(source.url), source.exchange)
    return Wish(source.queue, frozenset(Binding(exchange, topic, source.share) for topic in source.topics))


def _plain(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.@-]", "_", name)

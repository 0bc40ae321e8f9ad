"""A subscription to a broker, as a source."""

import re
import secrets
import socket
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import msgspec

from pump.brokers import open_broker
from pump.brokers.base import Binding, Queue, Subscription
from pump.brokers.login import ANONYMOUS, exchange_of, user_of
from pump.config.brokers import BrokerSettings, is_mqtt
from pump.config.flow import Flow
from pump.config.remote import Remotes
from pump.errors import SettingsError
from pump.events import Event, Kind
from pump.routing.origins import Trust
from pump.sources.base import Feed, SourceContext
from pump.sources.broker.mapped_feed import MappedFeed
from pump.sources.broker.queue_names import QueueRecord, QueueRequest, drainable, name_queues, revise
from pump.sources.broker.sessions import OrphanDrainer, SessionHeartbeats
from pump.sources.mapped import mapper_of

BROKER_NAMESPACE = "brokers "  # and the flow's name
EXPIRE = 7 * 86_400
ANONYMOUS_EXPIRE = 86_400  # a queue on a public broker goes on filling there after every trial
ANONYMOUS_LIMIT = 10_000  # messages that Datamart keeps in a queue


class BrokerFeed:
    """A subscription as a feed. Each count of its backlog is also passed to `on_backlog`."""

    def __init__(
        self,
        subscription: Subscription | OrphanDrainer,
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


class BrokerSource:
    """Names the queue, and keeps its bindings in step with the settings."""

    def __init__(self, settings: BrokerSettings, context: SourceContext) -> None:
        url, flow, remotes, instance = settings.url, context.flow.name, context.remotes, context.instance
        siblings = _subscriptions(context.flow)
        everyone = [other for each in context.flows for other in _subscriptions(each)]
        self._settings = settings
        self._flow = flow
        self._prefetch = context.flow.batch
        self._store = context.store(BROKER_NAMESPACE + flow)
        self._events = context.events
        self._broker = open_broker(settings, remotes, context.clients.logins)
        self._mapper = mapper_of(settings, context.flow)[1] if settings.map else None
        self._alarmed: set[str] = set()
        self._overflowing = False
        self._heartbeats: SessionHeartbeats | None = None

        neighbours = [other for other in siblings if _place(other) == _place(settings)]
        twins = [at for at, other in enumerate(neighbours) if other is settings]
        self._position = twins[0] if twins else neighbours.index(settings)
        self._requests = [_request(other, remotes) for other in neighbours]
        self._named = {other.queue for other in everyone if other.queue and _place(other) == _place(settings)}
        self._key = f"queue {_place(settings)} "

        user = user_of(url, remotes.find(url))
        self._default = _plain(f"q_{user or ANONYMOUS}.pump.{flow}.{context.journal_id}")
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
        # On SQS the queue and what it gets are the user's, so there is nothing to name or to bind.
        async with self._open_as_it_is() if self._settings.url.scheme == "sqs" else self._bind() as feed:
            yield self._mapped(feed)

    def _mapped(self, feed: BrokerFeed) -> Feed:
        return MappedFeed(feed, self._mapper) if self._mapper else feed

    @asynccontextmanager
    async def _open_as_it_is(self) -> AsyncIterator[BrokerFeed]:
        async with self._broker.subscribe(self._queue(self._default, QueueRecord())) as subscription:
            yield BrokerFeed(subscription, subscription.public)

    @asynccontextmanager
    async def _bind(self) -> AsyncIterator[BrokerFeed]:
        notes = await self._store.read()
        name, record, former = await self._plan(notes)
        queue = self._queue(name, record)
        heartbeats = self._heartbeats = self._heartbeats or self._heartbeats_of(name)
        sessions = heartbeats.signatures(notes)
        if self._suffix and heartbeats.was_taken(self._suffix, sessions):
            self._suffix = f".{secrets.token_hex(4)}"  # two pumps would disconnect each other for ever
        async with AsyncExitStack() as stack:
            session = replace(queue, name=name + self._suffix)
            subscription = await stack.enter_async_context(self._broker.subscribe(session))
            self._report(subscription, session.name, used=self._suffix in sessions)
            await heartbeats.beat(self._suffix)
            reader: Subscription | OrphanDrainer = subscription
            if self._suffix or sessions.keys() - {""}:
                drainer = OrphanDrainer(reader, self._broker, queue, self._suffix, heartbeats, self._alarm)
                reader = await stack.enter_async_context(aclosing(drainer))
            elif record.stale:  # only with a single session is it known that they are all gone
                await self._store.write({self._key + name: msgspec.json.encode(QueueRecord(record.wanted))})
            for old in former:  # only now that the new queue is bound may they be unbound
                drainer = OrphanDrainer(
                    reader, self._broker, old, None, self._heartbeats_of(old.name), self._alarm
                )
                reader = await stack.enter_async_context(aclosing(drainer))
            yield BrokerFeed(reader, subscription.public, partial(self._check_backlog, name))

    def queues(self, notes: Mapping[str, bytes]) -> set[str]:
        """The `Used.key` of each queue that this source reads: its own, and those that it drains."""
        names, inherited = self._assign(self._records(notes))
        return {self._key + name for name in (names[self._position], *inherited)}

    @asynccontextmanager
    async def tap(self) -> AsyncIterator[Feed]:
        """The same topics on a queue of its own, which takes nothing from the flow and is not kept."""
        name = f"{(self._settings.queue or self._default)[:200]}.tap.{secrets.token_hex(4)}"
        queue = replace(self._queue(name, QueueRecord()), share=None, temporary=True)
        async with self._broker.subscribe(queue) as subscription:
            yield self._mapped(BrokerFeed(subscription, subscription.public))

    def _queue(self, name: str, record: QueueRecord) -> Queue:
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

    def _heartbeats_of(self, name: str) -> SessionHeartbeats:
        return SessionHeartbeats(self._store, f"used {self._key}{name}|")

    def _records(self, notes: Mapping[str, bytes]) -> dict[str, QueueRecord]:
        return {
            key.removeprefix(self._key): msgspec.json.decode(note, type=QueueRecord)
            for key, note in notes.items()
            if key.startswith(self._key)
        }

    def _assign(self, records: Mapping[str, QueueRecord]) -> tuple[list[str], list[str]]:
        """The queue of each of the flow's sources on this broker, and the old queues that this one drains."""
        names = name_queues(self._requests, records, self._default)
        found = drainable(self._requests, {*names, *self._named}, records, self._default)
        return names, [name for name, at in found.items() if at == self._position]

    async def _plan(self, notes: dict[str, bytes]) -> tuple[str, QueueRecord, list[Queue]]:
        """Write down the plan for all sources on this broker before binding, so no binding is forgotten.

        Return this source's queue and its record, and the old queues that it has still to drain.
        """
        records = self._records(notes)
        names, inherited = self._assign(records)
        revised = revise(self._requests, names, records)
        changed = {name: record for name, record in revised.items() if record != records.get(name)}
        if changed:
            await self._store.write({self._key + name: msgspec.json.encode(r) for name, r in changed.items()})
        name = names[self._position]
        former = [
            self._queue(old, records[old]) for old in inherited if self._heartbeats_of(old).signatures(notes)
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


def broker_sources(context: SourceContext) -> list[BrokerSource]:
    """Make those of a flow's sources that are subscriptions."""
    return [BrokerSource(settings, context) for settings in _subscriptions(context.flow)]


def _subscriptions(flow: Flow) -> list[BrokerSettings]:
    return [source for source in flow.source if isinstance(source, BrokerSettings)]


class Used(NamedTuple):
    """A queue, or one of its MQTT sessions, that a flow has read."""

    key: str  # the same for all the sessions of a queue, in whichever flow
    broker: str
    name: str


def used_queues(notes: Iterable[str]) -> list[Used]:
    """The queues that the names of a flow's notes show it to have read."""
    found = (re.fullmatch(r"used (queue (\S+) (.+))\|(.*)", note) for note in sorted(notes))
    return [Used(each[1], each[2], each[3] + each[4]) for each in found if each]


def _is_sr3_session(source: BrokerSettings) -> bool:
    """It must keep its name. Left behind, it would hold its backlog and go on taking a part of the feed."""
    return bool(re.fullmatch(rf"{re.escape(source.share or '')}_i\d\d", source.queue or ""))


def _place(source: BrokerSettings) -> str:
    """Where a queue's name is unique. With or without TLS, on the usual ports, a broker is the same one."""
    url = source.url
    server = url.server.partition("://")[2]
    return (
        f"mqtt://{server}"
        if is_mqtt(url)
        else f"{url.scheme.removesuffix('s')}://{server}/{url.path.strip('/')}"
    )


def _request(source: BrokerSettings, remotes: Remotes) -> QueueRequest:
    exchange = exchange_of(source.url, remotes.find(source.url), source.exchange)
    return QueueRequest(
        source.queue, frozenset(Binding(exchange, topic, source.share) for topic in source.topics)
    )


def _plain(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.@-]", "_", name)

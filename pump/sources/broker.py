"""A subscription to a broker, as a source."""

import re
import secrets
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace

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
from pump.sources.queues import Record, Wish, name_queues, revise
from pump.sources.sessions import Adopter, Roster


class _BrokerFeed:
    def __init__(self, subscription: Subscription | Adopter, public: bool) -> None:
        self.trust = Trust.PUBLIC if public else Trust.PRIVATE
        self.take = subscription.take
        self.keep_alive = subscription.keep_alive
        self.take_overdue = subscription.take_overdue
        self.ack = subscription.ack
        self.backlog = subscription.backlog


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
    ) -> None:
        url = settings.url
        self._settings = settings
        self._flow = flow
        self._prefetch = prefetch
        self._notebook = notebook
        self._events = events
        self._broker = open_broker(url, remotes, mqtt_version=settings.mqtt_version)
        self._clash: str | None = None
        self._roster: Roster | None = None

        neighbours = [other for other in siblings if _place(other) == _place(settings)]
        twins = [at for at, other in enumerate(neighbours) if other is settings]
        self._position = twins[0] if twins else neighbours.index(settings)
        self._wishes = [_wish(other, remotes) for other in neighbours]
        self._key = f"queue {_place(settings)} "

        user = user_of(url, remotes.find(url))
        self._default = _plain(f"q_{user or ANONYMOUS}.pump.{flow}.{journal_id}")
        mqtt = is_mqtt(url)
        # An MQTT session has room for one client: pumps take turns at it, or have one each and share.
        sharing = mqtt and settings.share is not None and not _is_sr3_session(settings)
        self._suffix = _plain(f".{socket.gethostname()}.{max(instance, 1)}") if sharing else ""
        self.exclusive = mqtt and not sharing
        self.short_queue = mqtt or user == ANONYMOUS
        self.name = f"{url} #{self._position + 1}" if self._position else str(url)
        if mqtt and settings.queue and [other.queue for other in neighbours].count(settings.queue) > 1:
            raise SettingsError(
                f'flow "{flow}": two sources on {url} have the queue "{settings.queue}", and would keep '
                "disconnecting each other: give each its own, or list all the topics in one source"
            )

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Feed]:
        notes = await self._notebook.read()
        name, record = await self._plan(notes)
        queue = self._queue(name, record)
        roster = self._roster = self._roster or Roster(self._notebook, f"used {self._key}{name}|")
        sessions = roster.signatures(notes)
        if self._suffix and roster.was_taken(self._suffix, sessions):
            self._suffix = f".{secrets.token_hex(4)}"  # two pumps would disconnect each other for ever
        async with self._broker.subscribe(replace(queue, name=name + self._suffix)) as subscription:
            self._report(subscription, name + self._suffix, used=self._suffix in sessions)
            await roster.sign(self._suffix)
            if self._suffix or sessions.keys() - {""}:
                async with aclosing(
                    Adopter(subscription, self._broker, queue, self._suffix, roster)
                ) as adopter:
                    yield _BrokerFeed(adopter, subscription.public)
            else:
                if record.stale:  # only with a single session is it known that they are all gone
                    await self._notebook.write({self._key + name: msgspec.json.encode(Record(record.wanted))})
                yield _BrokerFeed(subscription, subscription.public)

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
            expire=settings.expire,
            type=settings.queue_type,
            share=settings.share,
        )

    async def _plan(self, notes: dict[str, bytes]) -> tuple[str, Record]:
        """Write down the plan for all sources on this broker before binding, so no binding is forgotten."""
        records = {
            key.removeprefix(self._key): msgspec.json.decode(note, type=Record)
            for key, note in notes.items()
            if key.startswith(self._key)
        }
        names = name_queues(self._wishes, records, self._default)
        revised = revise(self._wishes, names, records)
        changed = {name: record for name, record in revised.items() if record != records.get(name)}
        if changed:
            await self._notebook.write(
                {self._key + name: msgspec.json.encode(r) for name, r in changed.items()}
            )
        name = names[self._position]
        return name, revised[name]

    def _report(self, subscription: Subscription, queue: str, *, used: bool) -> None:
        # The in-process broker is new in every process, and nothing is announced on it in between.
        if subscription.created and used and self._settings.url.scheme != "memory":
            detail = f'queue "{queue}" was gone and has been created anew: what it held or missed is lost'
            self._events.emit(Event(Kind.QUEUE_LOST, self._flow, self.name, detail))
        if subscription.clash and subscription.clash != self._clash:
            self._clash = subscription.clash
            self._events.emit(Event(Kind.ALARM, self._flow, self.name, subscription.clash))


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

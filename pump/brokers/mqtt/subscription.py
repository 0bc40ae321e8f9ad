"""Consuming from an MQTT session."""

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from paho.mqtt.subscribeoptions import SubscribeOptions

from pump.announcement import Message
from pump.brokers.base import Binding, Queue
from pump.brokers.inbox import Inbox
from pump.brokers.mqtt.client import PahoClient
from pump.brokers.mqtt.connection import MqttConnection, open_connection
from pump.config.endpoint import Endpoint
from pump.config.quantities import format_duration
from pump.config.remote import Remote
from pump.errors import UnavailableError


class MqttSubscription:
    """A session, created or resumed.

    Brokers overshoot the prefetch, and at QoS 0 or over MQTT 3.1.1 they know of none. So when too much
    waits here, the link stops reading: nothing is dropped, and memory does not grow with the backlog.
    """

    def __init__(self, connection: MqttConnection, inbox: Inbox, queue: Queue) -> None:
        self._broker_connection = connection
        self._inbox = inbox
        self._queue = queue
        self._holding = False  # whether the last take was of overdue messages
        self.created = not connection.resumed
        self.found = 0
        self.public = connection.public
        self.clash: str | None = None
        kept = connection.terms.get("SessionExpiryInterval", math.inf)
        if kept < queue.expire and not queue.temporary:
            self.clash = f"the broker keeps the session for only {format_duration(kept)} while pump is away"
        connection.lost.add_done_callback(lambda lost: inbox.lose(lost.result()))

    async def take(self, limit: int) -> list[Message]:
        self._holding = False
        messages = await self._inbox.take(limit)
        if len(self._inbox) <= self._queue.prefetch:
            self._broker_connection.room.set()
        return messages

    async def keep_alive(self) -> bool:
        return self._inbox.lost or (self._inbox.overdue and not self._holding)

    async def take_overdue(self, limit: int) -> list[Message]:
        """Take what has aged, and hold on to whatever the broker sends in its place.

        A connection's prefetch is fixed, so each ack would bring more. MQTT sets no time limit on an ack.
        """
        messages = await self.take(limit)
        self._holding = True
        return messages

    async def ack(self) -> None:
        for packet_id in filter(None, self._inbox.settle()):
            self._broker_connection.client.ack(packet_id, 1)

    async def backlog(self) -> None:
        """MQTT has no way to ask."""

    async def start(self) -> None:
        """The new filters come before the old ones go, so that what matches both is never missed."""
        client = self._broker_connection.client
        wanted = [_filter(binding) for binding in self._queue.bindings]
        if wanted:
            await self._subscribe(wanted)
        if stale := sorted(set(map(_filter, self._queue.stale)).difference(wanted)):
            await self._broker_connection.ask(partial(client.unsubscribe, stale))
        client.on_delivery = self._deliver  # only now, for the answers above came behind the backlog

    async def _subscribe(self, filters: list[str]) -> None:
        client = self._broker_connection.client
        # Retained messages come once, and not again at every reconnection.
        options = SubscribeOptions(qos=1, retainHandling=SubscribeOptions.RETAIN_SEND_IF_NEW_SUB)
        request = [(each, options) for each in filters] if client.five else [(each, 1) for each in filters]
        verdicts = await self._broker_connection.ask(partial(client.subscribe, request))
        for each, verdict in zip(filters, verdicts, strict=False):
            if verdict.is_failure:
                raise UnavailableError(f'the broker refused the subscription to "{each}": {verdict}')
            if verdict.value == 0:
                self.clash = f'the broker only grants QoS 0 for "{each}", so announcements can be lost'

    def _deliver(self, packet_id: int, message: Message) -> None:
        self._inbox.put(packet_id, message)
        if len(self._inbox) > 2 * self._queue.prefetch:
            self._broker_connection.room.clear()


@asynccontextmanager
async def subscribe(
    url: Endpoint, remote: Remote, version: str, queue: Queue
) -> AsyncIterator[MqttSubscription]:
    inbox = Inbox()
    client = PahoClient(queue.name, version, clean=queue.temporary)
    client.exchange = queue.exchange
    client.on_delivery = inbox.put  # a resumed session delivers at once
    async with open_connection(
        url,
        remote,
        client,
        clean=queue.temporary,
        SessionExpiryInterval=0 if queue.temporary else math.ceil(queue.expire),
        ReceiveMaximum=min(queue.prefetch, 65_535),
    ) as connection:
        subscription = MqttSubscription(connection, inbox, queue)
        await subscription.start()
        yield subscription


def _filter(binding: Binding) -> str:
    share = f"$share/{binding.share}" if binding.share else None
    return "/".join(filter(None, (share, binding.exchange, binding.topic)))

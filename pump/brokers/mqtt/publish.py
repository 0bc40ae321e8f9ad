"""Publishing over MQTT, with each PUBACK checked."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import lru_cache

from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from pump.announcement import Message
from pump.brokers.confirms import Confirms
from pump.brokers.mqtt.client import PahoClient
from pump.brokers.mqtt.connection import MqttConnection, open_connection, properties
from pump.brokers.topics import NOT_FOR_MQTT, to_mqtt_topic
from pump.config.endpoint import Endpoint
from pump.config.quantities import format_duration
from pump.config.remote import Remote
from pump.errors import PermanentError, TransientError, UnavailableError

_WINDOW = 1000  # unconfirmed messages, unless the broker asks for fewer
_TEXT_BYTES = 65_535


class MqttPublishChannel:
    """One MQTT connection that publishes.

    A broker disconnects whoever breaks its limits, failing all that is in flight: they are kept here.
    """

    blocked = None  # MQTT has no way to say so

    def __init__(self, connection: MqttConnection, exchange: str | None) -> None:
        self._broker_connection = connection
        self._exchange = exchange
        self._window = asyncio.Semaphore(min(connection.terms.get("ReceiveMaximum", _WINDOW), _WINDOW))
        overdue = f"the broker did not confirm a message within {format_duration(connection.timeout)}"
        self._confirms = Confirms(connection.timeout, lambda: connection.lose(overdue))
        connection.client.on_publish = self._confirm
        connection.lost.add_done_callback(self._fail)

    @property
    def lost(self) -> str | None:
        return self._broker_connection.lost.result() if self._broker_connection.lost.done() else None

    async def send(self, message: Message) -> None:
        topic = to_mqtt_topic(self._exchange, message.topic)
        if not topic:
            raise PermanentError("MQTT needs a topic: set the output's topic, topic_prefix or exchange")
        extras = None
        if self._broker_connection.client.five:
            extras = _properties(message.content_type, tuple(message.headers.items()))
            self._check_size(topic, message.body, extras)
        await self._window.acquire()  # until the broker answers, even if the caller is cancelled
        if self.lost:
            self._window.release()
            raise UnavailableError(self.lost)
        await self._confirms.expect(
            self._broker_connection.client.publish(topic, message.body, 1, properties=extras).mid
        )

    def _check_size(self, topic: str, body: bytes, extras: Properties) -> None:
        if largest := self._broker_connection.terms.get("MaximumPacketSize"):
            size = 9 + len(topic.encode()) + len(extras.pack()) + len(body)  # type: ignore[no-untyped-call]
            if size > largest:
                raise PermanentError(f"the message takes {size:,} bytes; the broker allows {largest:,}")

    def _confirm(
        self, _client: object, _data: object, packet_id: int, verdict: ReasonCode, _: object
    ) -> None:
        self._window.release()
        error = TransientError(f"the broker refused the message: {verdict}") if verdict.is_failure else None
        self._confirms.settle(packet_id, error)

    def _fail(self, lost: asyncio.Future[str]) -> None:
        self._confirms.fail(lost.result())
        self._window.release()  # each who waits wakes the next


@asynccontextmanager
async def open_publish_channel(
    url: Endpoint, remote: Remote, version: str, exchange: str | None
) -> AsyncIterator[MqttPublishChannel]:
    # No session is needed: the journal sends again whatever was not confirmed.
    client = PahoClient(f"pump{secrets.token_hex(8)}", version, clean=True)
    async with open_connection(url, remote, client, clean=True) as connection:
        if connection.terms.get("MaximumQoS") == 0:
            raise UnavailableError("the broker only allows QoS 0, so it cannot confirm what is published")
        yield MqttPublishChannel(connection, exchange)


@lru_cache(maxsize=16)
def _properties(content_type: str | None, headers: tuple[tuple[str, str], ...]) -> Properties:
    for name, value in (("content type", content_type or ""), *headers):
        if any(NOT_FOR_MQTT.search(text) or len(text.encode()) > _TEXT_BYTES for text in (name, value)):
            raise PermanentError(
                f"MQTT cannot carry the header {name[:40]!r}: control characters, or too long"
            )
    values: dict[str, object] = {"UserProperty": list(headers)} if headers else {}
    if content_type:
        values |= {"ContentType": content_type, "PayloadFormatIndicator": 1}
    return properties(PacketTypes.PUBLISH, **values)

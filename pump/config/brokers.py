"""Settings for subscribing to a broker and publishing on one."""

import re
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from pump.config.endpoint import Endpoint
from pump.config.maps import Map
from pump.config.sources import SourceSettings
from pump.config.types import ANY_CASE, ONE_OR_MORE, BrokerUrl, LocalPath, Model, Period, Size

MqttVersion = Annotated[Literal["5", "3.1.1"], BeforeValidator(str)]
_NAME = re.compile(r"[A-Za-z0-9 \-_.:@#,/+]{1,255}")
_NAME_RULE = "1 to 255 ASCII letters, digits, spaces and -_.:@#,/+"
_MQTT_FILTER = re.compile(r"((\+|[^/+#*\0]*)/)*(\+|#|[^/+#*\0]*)")


def is_mqtt(url: Endpoint) -> bool:
    return url.scheme in ("mqtt", "mqtts", "ws", "wss")


class BrokerSettings(SourceSettings):
    """A subscription to a broker."""

    kind = "url"

    url: BrokerUrl
    """`amqp(s)://user:password@host/vhost`, `mqtt(s)://`, `ws(s)://` (MQTT), `sqs://` or `memory://`."""
    map: Map | None = None
    """For JSON in none of pump's formats: how it becomes announcements. A table, or a preset's name."""
    exchange: str | None = None
    """AMQP: default `xpublic` for `anonymous`, else `xs_<user>`. MQTT: a first topic level; default none."""
    topics: Annotated[tuple[str, ...], ONE_OR_MORE] = ("#",)
    """What to subscribe to, prefix included. AMQP: `v03.*.obs.#`. MQTT: `cache/a/wis2/+/data/#`."""
    queue: str | None = None
    """The queue, or MQTT's client id. Default: `q_<user>.pump.<flow>.<id kept in the journal>`."""
    expire: Annotated[Period, Field(le=3650 * 86_400)] | None = None
    """How long the broker keeps the queue or session while pump is away. Default: 7d; for `anonymous` 1d."""
    queue_type: Annotated[Literal["classic", "quorum"], ANY_CASE] | None = None
    """AMQP: the type of a new queue. Default: the broker's."""
    share: str | None = None
    """MQTT: the name of a shared subscription, for pumps that divide one feed between them."""
    mqtt_version: MqttVersion = "5"
    """MQTT: the protocol's version."""

    @property
    def urls(self) -> list[Endpoint]:
        return [self.url]

    @field_validator("queue")
    @classmethod
    def _queue_name(cls, name: str | None) -> str | None:
        if name is not None and not _NAME.fullmatch(name):
            raise ValueError(f"a queue's name is {_NAME_RULE}")
        return name

    @model_validator(mode="after")
    def _suits_the_protocol(self) -> Self:
        _check_queue_url(self.url)
        _check_exchange(self.url, self.exchange)
        if self.url.scheme == "sqs":
            for key in sorted(self.model_fields_set - {"url", "map"}):
                raise ValueError(
                    f'"{key}" is not for SQS: the URL names the queue, and AWS says what it gets'
                )
        if self.map and not self.map.preset and (self.map.next or self.map.next_header):
            raise ValueError("map: only a catalogue, which is a source with poll, has a next page")
        for topic in self.topics:
            (_check_mqtt_topic if is_mqtt(self.url) else _check_amqp_topic)(topic)
        if self.share is not None and not is_mqtt(self.url):
            raise ValueError("share is for MQTT: on other brokers, pumps share a feed by naming one queue")
        if self.share is not None and not re.fullmatch(r"[^/+#]+", self.share):
            raise ValueError("share must be a name without / + or #")
        return self


class Publish(Model):
    """A broker on which each delivered file is announced."""

    url: BrokerUrl
    """The broker, as for a source."""
    exchange: str | None = None
    """As for a source. An AMQP exchange is declared if it is missing and the account may."""
    base_url: str | None = None
    """Where others can fetch what is in `base_dir`. Without it, the original URL is passed on."""
    base_dir: LocalPath | None = None
    """The directory that `base_url` serves. Default: the flow's directory."""
    format: Annotated[Literal["v02", "v03", "wnm"], ANY_CASE] = "v03"
    """The format to write."""
    topic_prefix: str | None = None
    """The levels before the file's directories. Default: `v03`, `v02.post` or `wnm`."""
    topic: str | None = None
    """One fixed topic instead. WNM keeps the topic that it came with unless this is set."""
    inline: Annotated[Size, Field(le=512 * 1024)] = 0
    """Files up to this size also travel inside the message (v03 and WNM)."""
    mqtt_version: MqttVersion = "5"
    """MQTT: the protocol's version."""

    @field_validator("base_url")
    @classmethod
    def _has_no_query(cls, url: str | None) -> str | None:
        if url and "?" in url:
            raise ValueError(
                'base_url cannot have a query ("?..."): paths are added to its end, and every subscriber '
                "would see a key in it. Remove the query"
            )
        return url

    @model_validator(mode="after")
    def _suits_the_protocol(self) -> Self:
        _check_queue_url(self.url)
        _check_exchange(self.url, self.exchange)
        if self.format == "v02" and is_mqtt(self.url) and self.mqtt_version != "5":
            raise ValueError(
                "v02 has its size and checksum in headers, which MQTT 3.1.1 lacks: use v03 or MQTT 5"
            )
        return self


def _check_queue_url(url: Endpoint) -> None:
    if url.scheme == "sqs" and (url.user or not re.fullmatch(r"(/\d+)?/[\w-]{1,80}(\.fifo)?/?", url.path)):
        raise ValueError(
            "write the queue's URL with sqs:// for https://, as in "
            "sqs://sqs.us-east-1.amazonaws.com/123456789012/name, and put its keys in a [[remote]]"
        )


def _check_exchange(url: Endpoint, exchange: str | None) -> None:
    if exchange is None:
        return
    if not is_mqtt(url) and not _NAME.fullmatch(exchange):
        raise ValueError(f"an exchange's name is {_NAME_RULE}")
    if is_mqtt(url) and re.search("[+#]", exchange):
        raise ValueError("on MQTT the exchange begins every topic, and cannot hold + or #")


def _check_mqtt_topic(topic: str) -> None:
    if not topic or not _MQTT_FILTER.fullmatch(topic):
        raise ValueError(
            f'"{topic}" is not an MQTT topic: join the levels with "/", and write "+" for any one level '
            'and a last "#" for the rest, as in "v03/+/obs/#"'
        )


def _check_amqp_topic(topic: str) -> None:
    if len(topic.encode()) > 255:
        raise ValueError(f'the topic "{topic[:40]}..." is longer than AMQP\'s 255 bytes')
    if re.search(r"/[#*]|[+*]/", topic):
        raise ValueError(
            f'"{topic}" would match nothing: join the levels with ".", and write "*" for any one level '
            'and "#" for any number, as in "v03.*.obs.#"'
        )

"""Settings for subscribing to a broker and publishing on one."""

import re
from typing import Annotated, Literal

from pydantic import Field, field_validator

from pump.config.types import ANY_CASE, ONE_OR_MORE, BrokerUrl, LocalPath, Model, Period, Size


class BrokerSource(Model):
    """A subscription to a broker."""

    url: BrokerUrl
    """`amqp(s)://user:password@host/vhost`, `mqtt(s)://`, `ws(s)://` (MQTT over WebSocket) or `memory://`."""
    exchange: str | None = None
    """AMQP: default `xpublic` for `anonymous`, else `xs_<user>`. MQTT: a first topic level; default none."""
    topics: Annotated[tuple[str, ...], ONE_OR_MORE] = ("#",)
    """What to subscribe to, prefix included. AMQP: `v03.*.obs.#`. MQTT: `cache/a/wis2/+/data/#`."""
    queue: str | None = None
    """The queue, or MQTT's client id. Default: `q_<user>.pump.<flow>.<id kept in the journal>`."""
    expire: Period = 7 * 86_400
    """How long the broker keeps the queue or session while pump is away."""
    queue_type: Annotated[Literal["classic", "quorum"], ANY_CASE] | None = None
    """AMQP: the type of a new queue. Default: the broker's."""
    share: str | None = None
    """MQTT: the name of a shared subscription, for pumps that divide one feed between them."""
    mqtt_version: Literal["5", "3.1.1"] = "5"
    """MQTT: the protocol's version."""

    @field_validator("queue")
    @classmethod
    def _queue_name(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"[A-Za-z0-9 \-_.:@#,/+]{1,255}", name):
            raise ValueError("a queue's name is 1 to 255 ASCII letters, digits, spaces and -_.:@#,/+")
        return name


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
    """The levels before the file's directories. Default: `v03`, or `v02.post` for v02."""
    topic: str | None = None
    """One fixed topic instead. WNM keeps the topic that it came with unless this is set."""
    inline: Annotated[Size, Field(le=512 * 1024)] = 0
    """Files up to this size also travel inside the message (v03 and WNM)."""
    mqtt_version: Literal["5", "3.1.1"] = "5"
    """MQTT: the protocol's version."""

"""A topic's levels as each protocol spells them. The escapes are Sarracenia's."""

import re
from functools import lru_cache
from urllib.parse import quote

KEY_BYTES = 255
MQTT_LEVELS = 128  # brokers disconnect whoever goes deeper than a limit of their own: Mosquitto's is 200
# So they do for control characters, surrogates and non-characters.
NOT_FOR_MQTT = re.compile(
    "[\0-\x1f\x7f-\x9f\ud800-\udfff\ufdd0-\ufdef"
    + "".join(chr(plane << 16 | last) for plane in range(17) for last in (0xFFFE, 0xFFFF))
    + "]"
)


@lru_cache(maxsize=1024)
def to_routing_key(levels: tuple[str, ...]) -> bytes:
    """An AMQP routing key. One that is too long is cut between characters: the body has the whole path."""
    key = ".".join(levels).replace("#", "%23").replace("*", "%22").encode(errors="replace")
    return key[:KEY_BYTES].decode(errors="ignore").encode()


@lru_cache(maxsize=1024)
def from_routing_key(key: bytes) -> tuple[str, ...]:
    text = key.decode(errors="replace").replace("%23", "#").replace("%22", "*")
    return tuple(text.split(".")) if text else ()


@lru_cache(maxsize=1024)
def to_mqtt_topic(exchange: str | None, levels: tuple[str, ...]) -> str:
    topic = "/".join(((exchange, *levels) if exchange else levels)[:MQTT_LEVELS])
    topic = topic.replace("#", "%23").replace("+", "%2B")
    return NOT_FOR_MQTT.sub(lambda found: quote(found[0], errors="surrogatepass"), topic)


@lru_cache(maxsize=1024)
def from_mqtt_topic(exchange: str | None, topic: str) -> tuple[str, ...]:
    if exchange:
        topic = topic.removeprefix(f"{exchange}/")
    return tuple(topic.replace("%23", "#").replace("%2B", "+").split("/"))


def matches(pattern: tuple[str, ...], words: tuple[str, ...]) -> bool:
    """AMQP's rule for a binding: `*` stands for one word, and `#` for any number."""
    if not pattern:
        return not words
    if pattern[0] == "#":
        return len(pattern) == 1 or any(matches(pattern[1:], words[n:]) for n in range(len(words) + 1))
    return bool(words) and pattern[0] in ("*", words[0]) and matches(pattern[1:], words[1:])

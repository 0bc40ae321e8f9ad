"""A topic's levels as each protocol spells them. The escapes are Sarracenia's."""

from functools import lru_cache

KEY_BYTES = 255


@lru_cache(maxsize=1024)
def to_routing_key(levels: tuple[str, ...]) -> bytes:
    """An AMQP routing key. One that is too long is cut between characters: the body has the whole path."""
    key = ".".join(levels).replace("#", "%23").replace("*", "%22").encode(errors="replace")
    return key[:KEY_BYTES].decode(errors="ignore").encode()


@lru_cache(maxsize=1024)
def from_routing_key(key: bytes) -> tuple[str, ...]:
    text = key.decode(errors="replace").replace("%23", "#").replace("%22", "*")
    return tuple(text.split(".")) if text else ()


def matches(pattern: tuple[str, ...], words: tuple[str, ...]) -> bool:
    """AMQP's rule for a binding: `*` stands for one word, and `#` for any number."""
    if not pattern:
        return not words
    if pattern[0] == "#":
        return len(pattern) == 1 or any(matches(pattern[1:], words[n:]) for n in range(len(words) + 1))
    return bool(words) and pattern[0] in ("*", words[0]) and matches(pattern[1:], words[1:])

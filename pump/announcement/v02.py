"""Sarracenia's v02: the line `time base_url path`, with all else in headers."""

import hashlib
import re

from pump.announcement import sr3
from pump.announcement.limits import portable
from pump.announcement.model import Announcement, Message, Operation
from pump.announcement.times import compact, read_published, read_time
from pump.errors import PermanentError

_METHODS = {"s": "sha512", "d": "md5", "a": "arbitrary", "z": "cod", "0": "random", "n": "md5name"}
_OPERATIONS = {"L": Operation.LINK, "R": Operation.REMOVE, "m": Operation.MKDIR, "r": Operation.RMDIR}
_LETTERS = {meaning: letter for letter, meaning in (_METHODS | _OPERATIONS).items()}

# RabbitMQ adds these headers, or routes by them.
_BROKERS_OWN = re.compile(r"B?CC$|x-(death|first-death|last-death|delivery-count|received-from|shovelled)")
_HEADER_NAME = re.compile(r"[!-~]{1,128}")
_EXTRA_ROOM = 32 * 1024  # all headers must fit in one AMQP frame


def decode(line: str, headers: dict[str, str], topic: tuple[str, ...]) -> Announcement:
    words = line.rstrip("\r\n").split(" ", 3)
    if len(words) < 3:
        raise PermanentError('the message is neither JSON nor a v02 line of "time base_url path"')
    if "blocks" in headers:
        raise PermanentError(sr3.BLOCKS)
    letter, _, value = headers.get("sum", "z").partition(",")
    operation = _OPERATIONS.get(letter, Operation.CREATE)
    checksum, tag = sr3.read_identity("cod" if letter in _OPERATIONS else _METHODS.get(letter, letter), value)
    old_path = headers.get("oldname") or None
    path = _unescape(words[2], headers.get("literalPath"))
    return Announcement(
        base_url=_unescape(words[1], headers.get("literalUrl")),
        rel_path=path.lstrip("/"),
        leading_slash=path.startswith("/"),
        published=read_published(words[0]),
        published_text=words[0],
        size=sr3.read_parts(headers.get("parts")),
        checksum=checksum,
        tag=tag,
        mtime=read_time(headers.get("mtime")),
        mode=sr3.read_mode(headers.get("mode")),
        operation=Operation.RENAME if old_path else operation,
        old_path=old_path,
        renames_directory=old_path is not None and operation is Operation.MKDIR,
        link_target=headers.get("link") or None if operation is Operation.LINK else None,
        retrieve_path=sr3.requote(headers.get("retrievePath") or headers.get("retPath")),
        rename=headers.get("rename") or None,
        topic=topic,
        extra={
            portable(name): portable(text)
            for name, text in headers.items()
            if name not in sr3.RESERVED and not _BROKERS_OWN.match(name)
        },
    )


def _escape(text: str) -> str:
    return text.replace(" ", "%20").replace("#", "%23")


def _unescape(word: str, literal: str | None = None) -> str:
    """A relay may change the line and pass the header on, so the header counts only while they agree."""
    if literal and _escape(literal) == word:
        return literal
    return word.replace("%20", " ").replace("%23", "#")


def _literal(text: str) -> str | None:
    """v02 does not escape "%", so a name that really holds "%20" needs a header to say so."""
    return None if _unescape(_escape(text)) == text else text


def encode(announcement: Announcement, topic: tuple[str, ...]) -> Message:
    path = sr3.wire_path(announcement)
    known = {
        "sum": _sum(announcement),
        "parts": None if announcement.size is None else f"1,{announcement.size},1,0,0",
        "mtime": None if announcement.mtime is None else compact(announcement.mtime).replace("T", ""),
        "mode": None if announcement.mode is None else f"{announcement.mode:o}",
        "oldname": announcement.old_path,
        "link": announcement.link_target,
        "retrievePath": announcement.retrieve_path,
        "rename": announcement.rename,
        "literalPath": _literal(path),
        "literalUrl": _literal(announcement.base_url),
    }
    headers = _extra_headers(announcement) | {name: text for name, text in known.items() if text}
    published = compact(announcement.published, announcement.published_text).replace("T", "")
    line = f"{published} {_escape(announcement.base_url)} {_escape(path)}"
    return Message(line.encode(), topic, headers, "text/plain")


def _sum(announcement: Announcement) -> str:
    if announcement.link_target:
        return f"L,{hashlib.sha512(announcement.link_target.encode()).hexdigest()}"
    operation = Operation.MKDIR if announcement.renames_directory else announcement.operation
    if operation in _LETTERS:
        name = announcement.rel_path.rpartition("/")[2]
        return f"{_LETTERS[operation]},{hashlib.sha512(name.encode()).hexdigest()}"
    checksum = announcement.checksum
    if checksum and checksum.method in _LETTERS:
        return f"{_LETTERS[checksum.method]},{checksum.digest.hex()}"
    return f"a,{announcement.tag}" if announcement.tag else "z,s"


def _extra_headers(announcement: Announcement) -> dict[str, str]:
    """The unknown fields that a header can hold. A broker drops the link over one that it cannot."""
    headers, room = {}, _EXTRA_ROOM
    for name, value in sr3.passed_on(announcement).items():
        if isinstance(value, str | int | float) and _HEADER_NAME.fullmatch(name):
            text = str(value).replace("T", "") if name == "atime" else str(value)
            cost = len(name) + len(text.encode()) + 8
            if cost <= room and text.isprintable() and not _BROKERS_OWN.match(name):
                headers[name] = text
                room -= cost
    return headers

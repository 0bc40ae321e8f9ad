"""Reading a GRIB file's index, choosing messages from it, and checking a message's framing. No I/O."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from pump.config.pattern import TimedPattern
from pump.errors import TransientError

HEADER = 16  # the bytes at the start of a message that give its length
END = b"7777"
MAX_PADDING = 127  # between messages: a bulletin's heading, or zeros up to a multiple of 120
_SHORTEST = HEADER + len(END)
_ECMWF_KEYS = ("param", "levelist", "levtype", "number", "domain", "expver", "class", "type", "stream")


class Span(NamedTuple):
    """The bytes of a file from `start` up to `end`."""

    start: int
    end: int


class IndexLine(NamedTuple):
    """One line of an index. The fields of one message each have a line, with the same offset."""

    offset: int
    length: int | None  # only ECMWF's index tells
    texts: tuple[str, ...]  # what patterns are searched in


class ChosenMessages(NamedTuple):
    """The messages that some patterns choose from an index."""

    messages: list[Span]  # in the file's order, without the last one of the file
    last: int  # where the file's last message starts: wgrib2's index does not say where it ends
    wants_last: bool
    unmatched: list[str]  # the patterns that chose nothing


def parse_index(content: bytes) -> list[IndexLine]:
    """Read an index in wgrib2's or ECMWF's format. One that is damaged may be being written."""
    records = []
    for number, line in enumerate(content.decode("utf-8-sig", errors="replace").split("\n"), start=1):
        if line := line.strip():
            try:
                record = _ecmwf_record(line) if line[0] == "{" else _wgrib2_record(line)
                if not (0 <= record.offset < 2**62 and (record.length is None or 0 < record.length < 2**62)):
                    raise ValueError
            except (ValueError, KeyError, RecursionError):
                raise TransientError(f"line {number} is in neither wgrib2's nor ECMWF's format") from None
            records.append(record)
    if not records:
        raise TransientError("it is empty")
    return records


def _wgrib2_record(line: str) -> IndexLine:
    number, offset, _ = line.split(":", 2)
    float(number)
    return IndexLine(int(offset), None, (line,) if line[-1] == ":" else (line, f"{line}:"))


def _ecmwf_record(line: str) -> IndexLine:
    keys = msgspec.json.decode(line)
    offset, length = keys["_offset"], keys["_length"]
    if not (isinstance(offset, int) and isinstance(length, int)):
        raise ValueError
    return IndexLine(offset, length, (f":{':'.join(str(keys[k]) for k in _ECMWF_KEYS if k in keys)}:", line))


def select(records: Sequence[IndexLine], patterns: Sequence[TimedPattern]) -> ChosenMessages:
    """Choose each message that has a field which a pattern matches, once."""
    offsets = sorted({record.offset for record in records})
    ends = dict(itertools.pairwise(offsets))
    for record in records:
        if record.length and record.offset in ends:
            ends[record.offset] = min(ends[record.offset], record.offset + record.length)
    texts = [(text, record.offset) for record in records for text in record.texts]
    chosen: set[int] = set()
    unmatched = []
    for pattern in patterns:
        search = pattern.search
        found = [offset for text, offset in texts if search(text)]
        chosen.update(found)
        if not found:
            unmatched.append(pattern.pattern)
    messages = [Span(offset, ends[offset]) for offset in sorted(chosen) if offset in ends]
    return ChosenMessages(messages, offsets[-1], offsets[-1] in chosen, unmatched)


def merge(spans: Sequence[Span]) -> list[Span]:
    """Join the spans that touch. They must be in order."""
    merged: list[Span] = []
    for span in spans:
        if merged and merged[-1].end == span.start:
            span = Span(merged.pop().start, span.end)
        merged.append(span)
    return merged


def message_length(header: bytes, room: int) -> int | None:
    """The length that a message gives itself, or None unless a message starts here and fills the room."""
    if len(header) < HEADER or header[:4] != b"GRIB" or header[7] not in (1, 2):
        return None
    length = int.from_bytes(header[4:7] if header[7] == 1 else header[8:16])
    return length if length >= _SHORTEST and 0 <= room - length <= MAX_PADDING else None

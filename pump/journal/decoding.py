"""Decoding stored records, any of which may be damaged."""

from typing import Any, TypeVar

import msgspec

from pump.errors import printable

T = TypeVar("T")


class Undecodable(msgspec.Struct, frozen=True):
    """Stands for a record that could not be decoded."""

    cause: str

    def __str__(self) -> str:
        return f"its record in the journal cannot be decoded ({self.cause})"


def decode(kind: type[T], record: Any) -> T | Undecodable:
    """Decode a record in MessagePack, or return why that is impossible."""
    try:
        return msgspec.msgpack.decode(record, type=kind)
    # SQLite lets a column hold a value of any type, which makes a TypeError here.
    except (msgspec.DecodeError, UnicodeError, TypeError, RecursionError) as error:
        return Undecodable(printable(str(error)))

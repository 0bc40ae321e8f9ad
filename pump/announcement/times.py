"""The three spellings of a time. All are UTC."""

import math
import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from pump.errors import PermanentError

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
EARLIEST = datetime(1, 1, 2, tzinfo=UTC).timestamp()
LATEST = datetime(9999, 12, 31, tzinfo=UTC).timestamp()

# sr3 writes a tiny fraction with an exponent. RFC 3339 allows an offset, though WNM does not.
_TIME = re.compile(
    r"(\d{4}-?\d\d-?\d\d)[Tt ]?(\d\d:?\d\d:?\d\d)(\.\d{1,30})?(e-\d\d)?(?:[Zz]|([+-]\d\d:?\d\d))?", re.ASCII
)


def _split(text: str) -> tuple[float, str] | None:
    """Whole seconds, and the fraction as it was written."""
    match = _TIME.fullmatch(text)
    if not match:
        return None
    day, clock, fraction, exponent, offset = match.groups("")
    try:
        whole = datetime.fromisoformat(f"{day}T{clock}{offset or 'Z'}").timestamp()
    except ValueError:
        return None
    return (whole, "" if exponent else fraction) if EARLIEST <= whole < LATEST else None


def read_time(text: object) -> float | None:
    """Seconds since 1970, or None if this is no time."""
    parts = _split(text) if isinstance(text, str) else None
    return parts and parts[0] + float("0" + parts[1])


def read_published(text: str) -> float:
    seconds = read_time(text)
    if seconds is None:
        raise PermanentError(f"the publication time {text[:40]!r} is not a date and time")
    return seconds


def rfc3339(seconds: float, original: str | None = None) -> str:
    """A float cannot hold nine decimals, so they come from the original text while it is still true."""
    parts = _split(original) if original else None
    if parts and parts[0] + float("0" + parts[1]) == seconds:
        whole, fraction = parts
    else:
        whole = math.floor(seconds)
        fraction = f"{Decimal(repr(seconds)) - whole:f}"[1:11].rstrip("0").rstrip(".")
    return f"{(_EPOCH + timedelta(seconds=whole)).isoformat()[:19]}{fraction}Z"


def compact(seconds: float, original: str | None = None) -> str:
    """As v03 writes it. v02 leaves out the T."""
    return rfc3339(seconds, original)[:-1].replace("-", "").replace(":", "")

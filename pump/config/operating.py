"""Settings for those who run pump."""

import re
from typing import Annotated, Literal, NamedTuple

from pydantic import AfterValidator, Field, PlainValidator

from pump.config.types import ANY_CASE, AS_TEXT, Duration, LocalPath, Model, Period, Size


class Address(NamedTuple):
    """Where to listen."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def _address(value: object) -> Address:
    found = re.fullmatch(r"(?:(?:\[([\da-fA-F:.]+)\]|([\w.-]*)):)?(\d{1,5})", str(value).strip())
    if not found or int(found[3]) > 65_535:
        raise ValueError('expected an address and a port, such as "127.0.0.1:8642"')
    return Address(found[1] or found[2] or "127.0.0.1", int(found[3]))


def _console_url(url: str) -> str:
    if not re.fullmatch(r"(?i)https?://([\w.-]+|\[[\da-f:]+\])(:\d+)?(/[^\s?#]*)?", url):
        raise ValueError('expected an address such as "https://pump.example.org/"')
    return url.removesuffix("/") + "/"


class OperatingSettings(Model):
    """The top-level keys that concern logs, history and monitoring."""

    monitor: Annotated[Address, PlainValidator(_address), AS_TEXT] | None = None
    """Where to serve the console, `/metrics` and `/healthz`, such as `"127.0.0.1:8642"`."""
    console_url: Annotated[str, AfterValidator(_console_url)] | None = None
    """The address at which people reach the console, if that is by a proxy or a DNS name."""
    stuck_after: Period = 300
    """A flow that has work, and makes no progress for this long, is stuck."""
    history: Duration = 7 * 86_400
    """How long `pump why` and `pump replay` remember. 0 keeps no history."""
    history_size: Annotated[Size, Field(ge=100_000)] = 128 * 1024 * 1024
    """The most that the history takes in the journal. A quarter is set aside for rejects and duplicates."""
    housekeeping: Period = 300
    """How often each flow logs its counts, rate and lag, and calls `on_housekeeping`."""
    log_level: Annotated[Literal["debug", "info", "warning", "error"], ANY_CASE] = "info"
    """`"info"` has a line for each delivered file; `"debug"` adds each verdict and step."""
    log_format: Annotated[Literal["text", "json"], ANY_CASE] = "text"
    """Either way, an event is one line."""
    log_file: LocalPath | None = None
    """A file that gets the log as well as stderr."""
    log_file_size: Annotated[Size, Field(ge=1000)] = 64 * 1024 * 1024
    """The size at which `log_file` is renamed to `<name>.1` and begun anew."""
    log_file_count: int = Field(5, ge=1, le=1000)
    """How many renamed log files are kept."""

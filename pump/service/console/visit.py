"""One request to the console: who makes it, what it asks for, and what it may be told."""

import typing
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import msgspec
from aiohttp import web

from pump.config.triggers import Key
from pump.errors import PumpError, SettingsError
from pump.journal.items.admin import Selection
from pump.monitor.audit import Operator
from pump.processes import last_line
from pump.service.console.backfills import Backfills
from pump.service.console.tokens import ConsoleLogin
from pump.service.control import Command, P, R
from pump.service.instances import PumpGroup

T = TypeVar("T")

SEARCH_SECONDS = 0.06  # then the page says that there is more, and the browser asks for the whole


class NoSuchPageError(PumpError):
    """The address names something that pump does not have."""


class NotLoggedInError(PumpError):
    """What was asked for needs a login."""


def without_output(value: T, kind: object) -> T:
    """The value with every field emptied that holds a line of a job's output."""
    parts, changed = [plain := msgspec.to_builtins(value)], False
    while parts:
        if isinstance(part := parts.pop(), dict):
            if (line := part.get(last_line.FIELD)) and isinstance(line, str):
                part[last_line.FIELD], changed = "", True
            parts += part.values()
        elif isinstance(part, list | tuple):
            parts += part
    return typing.cast(T, msgspec.convert(plain, kind)) if changed else value


def key_of(words: Sequence[str]) -> Key:
    if not all("=" in word for word in words):
        raise SettingsError("A key is of the form FIELD=VALUE, as in date=20250131.")
    return {word.partition("=")[0]: word.partition("=")[2] for word in words}


@dataclass(frozen=True)
class Visit:
    """A request, with its login if it has a valid one."""

    request: web.Request
    group: PumpGroup
    backfills: Backfills
    login: ConsoleLogin | None

    def require_login(self) -> ConsoleLogin:
        if not self.login:
            raise NotLoggedInError(
                "This needs a login, and yours is missing or over: `pump console` prints a link."
            )
        return self.login

    async def ask(self, function: Command[P, R], /, *args: P.args, **arguments: P.kwargs) -> R:
        operator = Operator(self.login.user if self.login else "", "console")
        for name, value in arguments.items():
            if isinstance(value, Selection) and (value.text or value.error) and not self.login:
                arguments[name] = msgspec.structs.replace(value, without_output=True)
        answer = await self.group.ask(operator, function, *args, **arguments)
        return answer if self.login else without_output(answer, typing.get_type_hints(function)["return"])

    def query(self, kind: type[T], **defaults: object) -> T:
        """The query's parameters that are fields of this Struct. One that is left blank is not set."""
        fields = {field.name for field in msgspec.structs.fields(typing.cast(type[msgspec.Struct], kind))}
        given = {name: v.strip() for name, v in self.request.query.items() if v.strip() and name in fields}
        try:
            return msgspec.convert(defaults | given, kind, strict=False)
        except msgspec.ValidationError as error:
            raise SettingsError(f"The address is wrong: {error}") from None

    @property
    def key(self) -> Key:
        """From parameters such as `key=date=20260301`."""
        return key_of(self.request.query.getall("key", ()))

    @property
    def seconds(self) -> float | None:
        """How long a search may take."""
        return None if "whole" in self.request.query else SEARCH_SECONDS

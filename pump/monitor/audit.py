"""The audit trail: who did what, from the command line or the console."""

import contextlib
import logging
import os
import pwd
import time
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import msgspec

from pump.background import at_most
from pump.config.endpoint import hide_secrets
from pump.errors import UnavailableError, printable
from pump.journal import audit
from pump.journal.audit import AuditEntry, AuditPage
from pump.journal.database import Database

SAVE_TIMEOUT = 2.0
LONGEST_TEXT = 1000

logger = logging.getLogger("pump")


class Operator(NamedTuple):
    """Who gives a command, and by which way."""

    user: str
    via: str

    @classmethod
    def of_this_process(cls) -> "Operator":
        """The user of this command line: under `sudo`, the one who called it."""
        try:
            account = pwd.getpwuid(os.getuid()).pw_name
        except KeyError:  # a container may run under any number
            account = f"uid {os.getuid()}"
        return cls(printable(os.environ.get("SUDO_USER") or account), "command line")


class AuditTrail:
    """Logs each action and keeps it in the journal.

    An operator must be able to act while the journal cannot be written, so entries then wait in memory.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._unsaved: list[AuditEntry] = []

    def note(
        self, operator: Operator, action: str, arguments: Mapping[str, object], result: object, failed: bool
    ) -> None:
        entry = AuditEntry(
            written=time.time_ns(),
            user=operator.user,
            via=operator.via,
            action=action.replace("_", " "),
            arguments=_in_words(arguments),
            result=_in_words(result),
            failed=failed,
        )
        self._unsaved.append(entry)
        logger.info("%s, by the %s: %s (%s): %s", *operator, entry.action, entry.arguments, entry.result)

    async def flush(self) -> None:
        if entries := list(self._unsaved):
            with contextlib.suppress(UnavailableError):
                async with at_most(SAVE_TIMEOUT):
                    await self._database.try_run(partial(audit.add, entries=entries))
                    self._unsaved = [entry for entry in self._unsaved if entry not in entries]

    async def read(self, limit: int, offset: int) -> AuditPage:
        unsaved = self._unsaved[::-1]
        page = await self._database.read(
            partial(audit.read, limit=limit, offset=max(0, offset - len(unsaved)))
        )
        unsaved = [entry for entry in unsaved if entry not in page.entries]
        return AuditPage([*unsaved[offset:], *page.entries][:limit], page.total + len(unsaved))


def _in_words(value: object) -> str:
    text = printable(hide_secrets(_flatten(msgspec.to_builtins(value))))
    return text[:LONGEST_TEXT] + "…" * (len(text) > LONGEST_TEXT)


def _flatten(value: object) -> str:
    if isinstance(value, dict):
        given = {name: each for name, each in value.items() if each or each is False}
        return " ".join(
            _flatten(v) if isinstance(v, dict) else f"{k}={_flatten(v)}" for k, v in given.items()
        )
    if isinstance(value, list | tuple):
        return f"{len(value):,}: " * (len(value) > 3) + ", ".join(map(_flatten, value[:100]))
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)

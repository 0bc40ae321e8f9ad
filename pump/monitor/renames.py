"""Following a flow or task whose name, and nothing else, has been edited."""

import logging
import re
from collections.abc import Collection, Iterable

import msgspec

from pump.config.flow import Flow
from pump.config.settings import Settings
from pump.config.tasks import Task
from pump.journal import Journal, reassignment
from pump.journal.decoding import decode
from pump.routing.versions import digest

NAMESPACE = "names"  # the journal's notes that hold each pump's last flows and tasks

logger = logging.getLogger("pump")


class Names(msgspec.Struct, frozen=True):
    """The flows, or the tasks, that one pump last had."""

    digests: dict[str, bytes] = {}  # by name, of all the other keys
    renamed: dict[str, str] = {}  # from the old name to the new, until its work has been handed over

    def after(self, digests: dict[str, bytes]) -> "Names":
        """Take up an edit. It is a rename if one name has gone and one has come with the same digest."""
        gone = {name: value for name, value in self.digests.items() if name not in digests}
        come = {name: value for name, value in digests.items() if name not in self.digests}
        found = {}
        for old, value in gone.items():
            heirs = [name for name in come if come[name] == value]
            if len(heirs) == list(gone.values()).count(value) == 1:
                found[old] = heirs[0]
        renamed = {old: found.get(new, new) for old, new in self.renamed.items()} | found
        return Names(
            digests, {old: new for old, new in renamed.items() if new in digests and old not in digests}
        )


class _SavedNames(msgspec.Struct, frozen=True):
    """One pump's note."""

    flows: Names = Names()
    tasks: Names = Names()


class RenameTracker:
    """Hands the items of a renamed flow, and the jobs of a renamed task, to the new name.

    A pump compares only with its own earlier settings: two hosts may well have alike flows under two names.
    """

    def __init__(self, journal: Journal, pump: str) -> None:
        self._database = journal.database
        self._notes = journal.store(NAMESPACE)
        self._pump = pump
        self._settings: Settings | None = None
        self._record = _SavedNames()

    async def take_up(self, settings: Settings) -> None:
        """Compare the settings with the last that this pump had, in this run or an earlier one."""
        if self._settings is None:
            saved = decode(_SavedNames, (await self._notes.read()).get(self._pump, b""))
            self._record = saved if isinstance(saved, _SavedNames) else _SavedNames()
        if settings is not self._settings:
            flows, tasks = _digests(settings.flow), _digests(settings.task)
            await self._save(_SavedNames(self._record.flows.after(flows), self._record.tasks.after(tasks)))
            self._settings = settings

    async def hand_over(self, flows: Collection[str], tasks: Collection[str]) -> bool:
        """Move the work of each old name that is not among those in use. Return whether there was any."""
        moved, left = 0, []
        for kind, work, names, in_use, move in (
            ("flow", "items", self._record.flows, flows, reassignment.move_items),
            ("task", "jobs", self._record.tasks, tasks, reassignment.move_jobs),
        ):
            for old, new in names.renamed.items():
                if old not in in_use and (count := await move(self._database, old, new)):
                    logger.info(
                        '%s "%s" is now "%s", which has taken over its %s: %d', kind, old, new, work, count
                    )
                    moved += count
            left.append(
                Names(names.digests, {old: new for old, new in names.renamed.items() if old in in_use})
            )
        await self._save(_SavedNames(*left))
        return bool(moved)

    async def _save(self, record: _SavedNames) -> None:
        if record != self._record:
            await self._notes.write({self._pump: msgspec.msgpack.encode(record)})
            self._record = record


def _digests(tables: Iterable[Flow | Task]) -> dict[str, bytes]:
    encode = msgspec.json.Encoder(enc_hook=_text, order="deterministic").encode
    return {table.name: digest(encode(table.model_dump(exclude={"name"})).decode()) for table in tables}


def _text(value: object) -> str:
    """A value that JSON has no type for. A pattern's own text form is cut at 200 characters."""
    return value.pattern if isinstance(value, re.Pattern) else str(value)

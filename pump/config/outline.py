"""The little that a stopped pump's status needs of the settings. It is saved, as validating them is slow."""

from __future__ import annotations

import contextlib
import hashlib
import os
from typing import TYPE_CHECKING

import msgspec

if TYPE_CHECKING:
    from pump.config.document import SettingsDocument
    from pump.config.settings import Settings

FILE = "outline.json"  # in the state directory


class SetOutline(msgspec.Struct, frozen=True):
    """What a status needs of a set."""

    required: tuple[str, ...]


class Outline(msgspec.Struct, frozen=True):
    """The names and limits of settings that are valid."""

    shared: bool  # whether the journal is on a server
    flows: list[str]
    tasks: list[str]
    timed_tasks: list[str]  # those that can be late
    sets: dict[str, SetOutline]
    max_jobs: int

    @classmethod
    def of(cls, settings: Settings) -> Outline:
        return cls(
            shared=settings.journal is not None,
            flows=[flow.name for flow in settings.flow],
            tasks=list(settings.tasks),
            timed_tasks=[task.name for task in settings.task if task.active and task.deadline],
            sets={each.name: SetOutline(each.required) for each in settings.set},
            max_jobs=settings.max_jobs,
        )


def saved(document: SettingsDocument) -> Outline | None:
    """The outline in the state directory, if that is of exactly these settings."""
    with contextlib.suppress(OSError, ValueError, TypeError):
        state = document.path_of("state")
        digest, outline = msgspec.json.decode((state / FILE).read_bytes(), type=tuple[str, Outline])
        if digest == _digest(document) and not document.mistakes:
            return outline
    return None


def save(document: SettingsDocument, settings: Settings) -> None:
    """Save the outline, if the state directory is there. One that is lost or torn is only made again."""
    with contextlib.suppress(OSError):
        (settings.state / FILE).unlink(missing_ok=True)  # under sudo, a link must not be written through
        with (settings.state / FILE).open("xb") as stream:
            stream.write(msgspec.json.encode((_digest(document), Outline.of(settings))))


def _digest(document: SettingsDocument) -> str:
    system = document.path_of("nowcast").read_bytes() if "nowcast" in document.table else b""
    files = [document.path, *document.included]
    return hashlib.sha256(os.fsencode(repr((document.table, files))) + system).hexdigest()

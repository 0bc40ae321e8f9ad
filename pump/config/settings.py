"""The settings file as a whole."""

import dataclasses
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import (
    Field,
    PrivateAttr,
    SerializeAsAny,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from pump.config import loader
from pump.config.document import LISTS, SettingsDocument
from pump.config.endpoint import Endpoint
from pump.config.flow import Flow
from pump.config.nowcast import NowcastSettings
from pump.config.operating import OperatingSettings
from pump.config.remote import Remote, remote_model
from pump.config.salvage import without_mistakes
from pump.config.types import AS_TEXT, ONE_OR_MORE, LocalPath, chosen_by, suggest, url_of, validation_error
from pump.config.workflow import WorkflowSettings
from pump.config.workflow_checks import check_workflow
from pump.errors import SettingsError


class InvalidSettings(SettingsError):
    """A settings file has mistakes. `rest` is what is left without them, for further checks alone."""

    def __init__(self, message: str, rest: "Settings | None" = None) -> None:
        super().__init__(message)
        self.rest = rest


class Settings(WorkflowSettings, NowcastSettings, OperatingSettings):
    """The top of the settings file. Relative paths start from the file's directory."""

    include: Annotated[tuple[str, ...], ONE_OR_MORE] = ()
    """Files with more flows, tasks, sets and remotes, such as `["feeds/*.toml"]`. Each pattern must match."""
    state: LocalPath
    """The directory of the journal and the control socket, on a local disk. Default: `<file name>.state`."""
    plugins: LocalPath | None = None
    """Hooks, plugins and workers are imported from here too. Default: `plugins`."""
    journal: Annotated[Endpoint, url_of("postgresql"), AS_TEXT] | None = None
    """A PostgreSQL database that several pumps share. Default: SQLite, in `state`."""
    instances: int = Field(1, ge=1, le=64)
    """How many pumps `pump run` starts and supervises. More than one needs a PostgreSQL journal."""
    remote: Annotated[
        tuple[SerializeAsAny[Annotated[Remote, chosen_by(remote_model)]], ...], ONE_OR_MORE
    ] = ()
    """Credentials and limits for servers."""
    flow: Annotated[tuple[Flow, ...], ONE_OR_MORE] = ()
    """The feeds."""

    _document: SettingsDocument | None = PrivateAttr(None)

    if TYPE_CHECKING:  # a table may be a dict, and a duration text, which the fields' own types would forbid

        def __init__(self, *, state: str | os.PathLike[str], **keys: object) -> None: ...

    @classmethod
    def load(cls, file: str | os.PathLike[str]) -> Self:
        """Read a settings file. Raise SettingsError, which names the place and the cause of each mistake."""
        return cls.from_document(SettingsDocument(file))

    @classmethod
    def from_document(cls, document: SettingsDocument) -> Self:
        """Validate a settings file that has been read."""
        lines = list(document.mistakes)
        context = {"base": document.path.parent, "document": document}
        try:
            rest: Self | None = cls.model_validate(document.table, context=context)
        except ValidationError as error:
            lines += _describe(error, document)
            rest = cls._without_mistakes(document, error)
        if rest is not None:
            lines += map(
                document.with_file, rest._conflicts(whole=bool(rest._document and rest._document.complete))
            )
        if lines or rest is None:
            raise InvalidSettings(loader.joined(lines), rest)
        return rest

    @classmethod
    def _without_mistakes(cls, document: SettingsDocument, error: ValidationError) -> Self | None:
        """What is wrong only because something has been cut out is cut out too, and not reported."""
        while rest := without_mistakes(document, error):
            try:
                return cls.model_validate(rest.table, context={"base": rest.path.parent, "document": rest})
            except ValidationError as further:
                document, error = rest, further
        return None

    @property
    def file(self) -> Path | None:
        """The file that these settings were loaded from."""
        return self._document.path if self._document else None

    @property
    def files(self) -> list[Path]:
        """That file, and those that it includes."""
        return [self._document.path, *self._document.included] if self._document else []

    def with_file(self, message: str) -> str:
        """Put before a message the file that has the flow, task or set that it is about."""
        return self._document.with_file(message) if self._document else f"settings: {message}"

    def model_post_init(self, context: Any) -> None:
        self._document = context.get("document") if context else None

    def state_of(self, instance: int) -> Path:
        """Where one of several instances has its lock and its control socket. 0 is `pump run` itself."""
        return self.state / f"instance-{instance}" if instance else self.state

    def find_flow(self, name: str | None) -> Flow:
        """The flow of this name, or the only one."""
        flows = {flow.name: flow for flow in self.flow}
        if name is None and len(flows) == 1:
            return self.flow[0]
        if name is None:
            raise SettingsError(f"say which flow is meant: {', '.join(flows) or 'the settings have none'}")
        if name not in flows:
            raise SettingsError(f'there is no flow "{name}"{suggest(name, flows)}')
        return flows[name]

    @field_validator(*LISTS, mode="wrap")
    @classmethod
    def _from_their_own_files(
        cls, tables: Any, handler: ValidatorFunctionWrapHandler, info: ValidationInfo
    ) -> Any:
        """Start the relative paths of each table from the file that has it."""
        context = info.context or {}
        document: SettingsDocument | None = context.get("document")
        if not (document and document.included):
            return handler(tables)
        entries, found, mistakes = document.entries[str(info.field_name)], [], []
        for index, table in enumerate(tables):
            context["base"] = entries[index].directory if index < len(entries) else document.path.parent
            try:
                found += handler([table])
            except ValidationError as error:
                mistakes += [each | {"loc": (index, *each["loc"][1:])} for each in error.errors()]
        context["base"] = document.path.parent
        if mistakes:
            raise validation_error(cls.__name__, mistakes)
        return tuple(found)

    @model_validator(mode="after")
    def _parts_fit_together(self) -> Self:
        if self._document is None and (found := list(self._conflicts(whole=True))):
            raise ValueError("\n".join(found))
        return self

    def _conflicts(self, *, whole: bool) -> Iterator[str]:
        """Unless the settings are `whole`, a name that one part uses may only seem to be missing."""
        document = self._document
        if self.include and not document:
            yield '"include" is for a settings file: read it with Settings.load'
        if whole and self.instances > 1 and self.journal is None:
            yield 'several instances need a journal that they can share: set journal = "postgresql://..."'
        yield from self._clashes("flows", ("flow",))
        yield from (clashes := list(self._clashes("tasks or sets", ("task", "set"))))
        yield from self._clashes_of_remotes()
        yield from self._own_files_within_reach()
        try:
            if whole and not clashes:
                check_workflow(self, self.flow)
        except ValueError as error:
            yield from str(error).split("\n")

    def _clashes(self, plural: str, kinds: tuple[str, ...]) -> Iterator[str]:
        document = self._document
        for name, count in Counter(each.name for kind in kinds for each in getattr(self, kind)).items():
            if count > 1:
                files = [file for kind in kinds for file in document.files_of(kind, name)] if document else []
                where = f", in {' and '.join(dict.fromkeys(files))}" if len(self.files) > 1 else ""
                yield f'{count} {plural} are named "{name}"{where}'

    def _clashes_of_remotes(self) -> Iterator[str]:
        """Only the first would count, and the author of another file could not know."""
        first: dict[str, tuple[Remote, str]] = {}
        entries = self._document.entries["remote"] if self._document else []
        for remote, entry in zip(self.remote, entries, strict=False):
            other, file = first.setdefault(str(remote.url).rstrip("/"), (remote, entry.file))
            url = dataclasses.replace(remote.url, path=other.url.path)  # but for a slash, it is the same
            if file != entry.file and other != remote.model_copy(update={"url": url}):
                yield f"the remote {remote.url} is not the same in {file} and {entry.file}: keep one"

    def _own_files_within_reach(self) -> Iterator[str]:
        own = [("the settings file", self.file), ("the state directory", self.state)]
        own += [("the plugins", self.plugins), *(("an included file", file) for file in self.files[1:])]
        harms: dict[Path, str] = {}  # by each directory that has one of these below it
        for what, path in own:
            for each in (path, path.resolve()) if path else ():
                harms = dict.fromkeys((each, *each.parents), f"overwrite {what} ({path})") | harms
        for flow in self.flow:
            for root in flow.roots:
                harm = harms.get(root) or harms.get(root.resolve())
                if not harm and self._document and (pattern := self._document.pattern_reaching(root)):
                    harm = f'write a file that include = "{pattern}" reads'
                if harm:
                    yield (
                        f'flow "{flow.name}": a feed could {harm} through the directory {root}: '
                        'give the files a directory of their own, such as "data"'
                    )


def _describe(error: ValidationError, document: SettingsDocument) -> Iterator[str]:
    for mistake in error.errors():
        if (where := document.locate(loader.place_of(mistake))) not in document.unfilled:
            yield f"{where}: {loader.cause_of(mistake)}"

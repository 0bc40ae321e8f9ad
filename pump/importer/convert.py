"""One configuration as settings, headed by all that did not carry over."""

import re
from functools import partial
from pathlib import Path

from pump.config.flow import Flow
from pump.config.remote import remote_model
from pump.errors import SettingsError
from pump.importer import notes
from pump.importer.callbacks import hooks
from pump.importer.deletions import keep_removals_apart
from pump.importer.flows import flows
from pump.importer.logins import Logins
from pump.importer.reader import Sr3Config, read
from pump.importer.validation import unset_variables, validated
from pump.importer.writer import Table, table_lines

_CANNOT = "pump cannot do the same"


class Conversion:
    """A configuration and the flows that it has become. Raises SettingsError if pump would refuse them."""

    def __init__(self, config: Sr3Config, tables: list[Table], folder: Path) -> None:
        self.config = config
        self.tables = tables
        self.housekeeping = config.options.duration("housekeeping")
        validate = partial(Flow.model_validate, context={"base": folder})
        # None for a flow that cannot be checked until its variables are set.
        self.models = [validated(validate, table, f"{config.file}: {_CANNOT}") for table in tables]

    @property
    def flows(self) -> list[Flow]:
        return [model for model in self.models if model]

    @property
    def plugins(self) -> str | None:
        """The directory that the callbacks are imported from."""
        folder = self.config.home / "plugins"
        return str(folder) if any(table["hooks"] for table in self.tables) and folder.is_dir() else None

    def text(self, table: Table, more: list[str] | None = None) -> str:
        body = "\n".join(table_lines(table)).lstrip()
        return "\n".join([*notes.heading(self.config, [*(more or ()), *unset_variables(body)]), "", body, ""])


def convert(file: Path, component: str | None = None, version: int | None = None) -> str:
    """The text of a settings file. Raise SettingsError, with file, line and cause, if there can be none."""
    config = read(file, component, version)
    logins = Logins()
    conversion = Conversion(config, convert_flows(config, logins, flow_name(file)), Path.cwd())
    keep_removals_apart([(config, conversion.tables, conversion.models)])
    check_remotes(logins, file)
    top = {"plugins": conversion.plugins, "housekeeping": conversion.housekeeping}
    return conversion.text(top | {"remote": logins.remotes, "flow": conversion.tables}, logins.notes())


def flow_name(file: Path) -> str:
    return re.sub(r"^[.-]|[^A-Za-z0-9_.-]", "_", file.stem)[:64]


def convert_flows(config: Sr3Config, logins: Logins, name: str, outgoing: str = "outgoing") -> list[Table]:
    """`outgoing` is where a sender's files wait."""
    logins.read(config.home)
    try:
        return flows(config, logins, name, hooks(config), outgoing)
    except SettingsError:
        if config.missing:  # which is the likelier cause: a poll callback needs no directory, for example
            raise SettingsError(notes.with_path(config.missing[0])) from None
        raise


def check_remotes(logins: Logins, file: Path) -> None:
    for table in logins.remotes:
        validated(remote_model(table).model_validate, table, f"{file}: {_CANNOT}")

"""The settings file as a whole."""

import os
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import Field, PrivateAttr, SerializeAsAny, ValidationError, model_validator

from pump.config import loader
from pump.config.endpoint import Endpoint
from pump.config.flow import Flow
from pump.config.nowcast import NowcastSettings
from pump.config.operating import OperatingSettings
from pump.config.remote import Remote, remote_model
from pump.config.types import AS_TEXT, ONE_OR_MORE, LocalPath, chosen_by, suggest, url_of
from pump.config.workflow import WorkflowSettings
from pump.errors import SettingsError


class Settings(WorkflowSettings, NowcastSettings, OperatingSettings):
    """The top of the settings file. Relative paths start from the file's directory."""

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

    _file: Path | None = PrivateAttr(None)

    if TYPE_CHECKING:  # a table may be a dict, and a duration text, which the fields' own types would forbid

        def __init__(self, *, state: str | os.PathLike[str], **keys: object) -> None: ...

    @classmethod
    def load(cls, file: str | os.PathLike[str]) -> Self:
        """Read a settings file. Raise SettingsError, which names the place and the cause of each mistake."""
        path = Path(os.path.abspath(file))
        table = {"state": f"{path.stem}.state", "plugins": "plugins"} | loader.read(file)
        try:
            return cls.model_validate(table, context={"base": path.parent, "file": path})
        except ValidationError as error:
            raise SettingsError(loader.describe(error, table, file)) from None

    @property
    def file(self) -> Path | None:
        """The file that these settings were loaded from."""
        return self._file

    def model_post_init(self, context: Any) -> None:
        self._file = context.get("file") if context else None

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

    @model_validator(mode="after")
    def _parts_fit_together(self) -> Self:
        for name, count in Counter(flow.name for flow in self.flow).items():
            if count > 1:
                raise ValueError(f'{count} flows are named "{name}"')
        if self.instances > 1 and self.journal is None:
            raise ValueError(
                'several instances need a journal that they can share: set journal = "postgresql://..."'
            )
        self.check_workflow(self.flow)
        return self

    @model_validator(mode="after")
    def _feeds_cannot_reach_our_own_files(self) -> Self:
        own = {"the settings file": self.file, "the state directory": self.state, "the plugins": self.plugins}
        for flow in self.flow:
            for root in flow.roots:
                for what, path in own.items():
                    if path and (path.is_relative_to(root) or path.resolve().is_relative_to(root.resolve())):
                        raise ValueError(
                            f'flow "{flow.name}": a feed could overwrite {what} ({path}) through the '
                            f'directory {root}: give the files a directory of their own, such as "data"'
                        )
        return self

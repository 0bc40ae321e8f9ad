"""Settings for where a task's jobs run, and in what environment."""

import re
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from pump.config.endpoint import Endpoint
from pump.config.types import AS_TEXT, Model, url_of

_Value = Annotated[str, BeforeValidator(lambda value: str(value) if type(value) in (int, float) else value)]


class JobPlacement(Model):
    """The keys of a task that say where its jobs run."""

    host: Annotated[Endpoint, url_of("ssh"), AS_TEXT] | None = None
    """Run on this host, as `ssh://user@name`. The login is that of its `[[remote]]`, or `~/.ssh/config`."""
    python: str | None = Field(None, min_length=1)
    """The Python of a worker or plugin, and on a `host` of any job. Default: pump's own; there, `python3`."""
    env: dict[str, _Value] = Field(default_factory=dict)
    """Environment variables to add, such as `{ OMP_NUM_THREADS = "8" }`."""
    cwd: str | None = Field(None, min_length=1)
    """The working directory. It starts from the settings' directory, or on a `host` from the user's home."""
    detach: bool = False
    """Whether a job goes on while pump is stopped, and is found again. With `host` it always does."""

    @property
    def has_own_environment(self) -> bool:
        """Whether its imports may work although they fail in pump's environment."""
        return bool(self.host or self.python or self.env or self.cwd)

    @model_validator(mode="after")
    def _can_be_passed_on(self) -> Self:
        for name, value in self.env.items():
            if not re.fullmatch(r"[^=\0]+", name) or "\0" in value:
                raise ValueError(f"env: {name!r} cannot be an environment variable with this value")
        if self.host and (self.host.path.strip("/") or self.host.password):
            raise ValueError("host takes no path and no password: use cwd, and a [[remote]]")
        if self.python and not self.host and self.model_fields_set & {"command", "script"}:
            raise ValueError(
                '"python" is for a worker, a plugin or a task with a host: name it in the command'
            )
        return self

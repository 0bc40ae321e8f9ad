"""The `config` that a worker gets."""

import os
from pathlib import Path
from typing import Any

from pump.config.yaml_file import read_config

__all__ = ["Config", "read_config"]


class Config(dict[str, Any]):
    """The settings' `config`, as a dict. `file` is where it was read from."""

    file: Path

    def load(self, config_file: str | os.PathLike[str]) -> None:
        """Replace what it holds with a YAML file's mapping."""
        self.file = Path(config_file)
        self.clear()
        self.update(read_config(self.file))

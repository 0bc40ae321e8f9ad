"""Reading a YAML file in NEMO_Nowcast's form. Workers import this too, so it imports little."""

import os
import re
from pathlib import Path
from typing import Any

from pump.errors import SettingsError, missing_extra

VARIABLE = re.compile(r"\$\(NOWCAST\.ENV\.(\w+)\)")


def read_config(file: Path) -> dict[str, Any]:
    try:
        import yaml
    except ImportError:
        raise missing_extra("workers", "a YAML config") from None
    try:
        table = yaml.safe_load(file.read_bytes()) or {}
    except OSError as error:
        raise SettingsError(f"config: {file}: {error.strerror}") from None
    except yaml.YAMLError as error:  # its own text quotes the line, which may hold a secret
        mark = getattr(error, "problem_mark", None)
        raise SettingsError(
            f"config: {file} is not valid YAML{f' (line {mark.line + 1})' if mark else ''}"
        ) from None
    if not isinstance(table, dict):
        raise SettingsError(f"config: {file} must hold a mapping")
    return {key: _expand(value) for key, value in table.items()}


def _expand(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _expand(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_expand(inner) for inner in value]
    if isinstance(value, str):  # some are meant for another host, so one that is not set stays as it is
        return VARIABLE.sub(lambda found: os.environ.get(found[1], found[0]), value)
    return value

"""The `config` that a worker gets, and where its log goes."""

import contextlib
import logging
import logging.handlers
import os
import re
from pathlib import Path
from typing import Any

from pump.errors import SettingsError, missing_extra

LARGEST_LOG = 32 * 1024 * 1024
_FORMAT = "%(asctime)s %(levelname)s [%(name)s] %(message)s"
_VARIABLE = re.compile(r"\$\(NOWCAST\.ENV\.(\w+)\)")


class Config(dict[str, Any]):
    """The settings' `config`, as a dict. `file` is where it was read from."""

    file: Path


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
        return _VARIABLE.sub(lambda found: os.environ.get(found[1], found[0]), value)
    return value


def start_logging(directory: Path, *, debug: bool) -> None:
    """With `debug`, everything goes to the console alone. Else the two files get it too."""
    console = logging.StreamHandler()
    console.setLevel(logging.DEBUG if debug else logging.INFO)
    handlers: list[logging.Handler] = [console]
    if not debug:
        directory.mkdir(parents=True, exist_ok=True)
        handlers += [_log(directory / "nowcast.log", logging.INFO), _log(directory / "nowcast.debug.log", 0)]
    logging.basicConfig(level=logging.DEBUG, format=_FORMAT, handlers=handlers, force=True)


def _log(file: Path, level: int) -> logging.Handler:
    """Workers share the file. One that finds it large moves it aside, and the others notice."""
    with contextlib.suppress(FileNotFoundError):
        if file.stat().st_size > LARGEST_LOG:
            file.replace(f"{file}.1")
    handler = logging.handlers.WatchedFileHandler(file, encoding="utf-8", errors="backslashreplace")
    handler.setLevel(level)
    return handler

"""Where a worker's log goes: to the console, to the files that all workers share, and to pump."""

import contextlib
import logging
import logging.handlers
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pump.workflow.workers import channel

LARGEST_LOG = 32 * 1024 * 1024
FILES = {"nowcast.log": logging.INFO, "nowcast.debug.log": logging.NOTSET}
REPORTED = "pump_reported"  # marks a record whose cause gets a notice anyway
_LONGEST_RECORD = 64 * 1024
_FORMAT = "%(asctime)s %(levelname)s [%(name)s] %(message)s"


class _ToPump(logging.Handler):
    """A log handler that sends records over the worker's channel."""

    def __init__(self, link: channel.WorkerChannel, *, whole_log: bool) -> None:
        super().__init__(logging.NOTSET if whole_log else logging.CRITICAL)
        self._link = link
        self._whole_log = whole_log

    def emit(self, record: logging.LogRecord) -> None:
        try:
            critical = record.levelno >= logging.CRITICAL and not hasattr(record, REPORTED)
            self._link.send(
                channel.LOG,
                level=record.levelno,
                line=self.format(record)[:_LONGEST_RECORD] if self._whole_log else None,
                alarm=record.getMessage()[:2000] if critical else None,
            )
        except OSError:  # the job is over
            pass
        except Exception:
            self.handleError(record)


def start_logging(
    directory: Path | None, config: Mapping[str, Any], link: channel.WorkerChannel, *, debug: bool
) -> None:
    """With `debug`, everything goes to the console alone. With no directory, pump writes the files."""
    console = logging.StreamHandler()
    console.setLevel(logging.DEBUG if debug else logging.INFO)
    handlers: list[logging.Handler] = [console]
    if not debug:
        handlers.append(_ToPump(link, whole_log=directory is None))
    if directory and not debug:
        for name, level in FILES.items():
            handlers.append(
                logging.handlers.WatchedFileHandler(
                    _prepared(directory / name), encoding="utf-8", errors="backslashreplace"
                )
            )
            handlers[-1].setLevel(level)
    logging.basicConfig(level=logging.DEBUG, format=_FORMAT, handlers=handlers, force=True)
    for name, chosen in _levels(config.get("logging")).items():
        logging.getLogger(name).setLevel(chosen.upper() if isinstance(chosen, str) else chosen)


def _levels(table: Any) -> dict[str, Any]:
    """The level of each logger in a `logging` table, which may have a `publisher` part for the workers."""
    if not isinstance(table, dict):
        return {}
    table = table.get("publisher") or table
    loggers = {"": table.get("root"), **(table.get("loggers") or {})}
    return {name: each["level"] for name, each in loggers.items() if each and "level" in each}


def append(directory: Path, level: int, line: str) -> None:
    """Write a line for a worker that cannot reach the files."""
    for name, lowest in FILES.items():
        if level >= lowest:
            with _prepared(directory / name).open("a", encoding="utf-8") as file:
                file.write(f"{line}\n")


def rotate(directory: Path, kept: int = 7) -> list[str]:
    """Move the files to `.1`, and those before them onward. Return the files."""
    for name in FILES:
        names = [name, *(f"{name}.{number}" for number in range(1, kept + 1))]
        for number in reversed(range(kept)):
            with contextlib.suppress(FileNotFoundError):
                (directory / names[number]).replace(directory / names[number + 1])
    return [str(directory / name) for name in FILES]


def _prepared(file: Path) -> Path:
    """Workers share the file. One that finds it large moves it aside, and the others notice."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileNotFoundError):
        if file.stat().st_size > LARGEST_LOG:
            file.replace(f"{file}.1")
    return file

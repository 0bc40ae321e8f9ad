"""The frame of a nowcast worker. It runs in the worker's own process, and imports little."""

import argparse
import contextlib
import logging
import os
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from pump.errors import PumpError, explain, missing_extra
from pump.workflow.workers import channel
from pump.workflow.workers.channel import WorkerChannel
from pump.workflow.workers.config import Config, read_config, start_logging

if TYPE_CHECKING:
    import arrow

EXIT_CODES = {"success": 0, "failure": 1, "crash": 3}  # 2 is for wrong arguments or settings

Reporter = Callable[[argparse.Namespace], str]


class WorkerError(Exception):
    """Raised by a worker's function for a failure that it expected. Any other exception is a crash."""


class ManagerReply(NamedTuple):
    """The answer to `tell_manager`."""

    source: str
    type: str
    payload: Any = None


class CommandLine:
    """A worker's arguments: the settings file, `--debug`, and those that it adds."""

    def __init__(self, program: str, description: str | None) -> None:
        self.parser = argparse.ArgumentParser(prog=program, description=description)
        self.parser.add_argument("config_file", type=Path, help="pump's settings file.")
        self.parser.add_argument(
            "--debug",
            action="store_true",
            help="Do the work, but log only to the console, report nothing and start nothing after it.",
        )
        self.add_argument = self.parser.add_argument
        self.dates: list[str] = []

    def add_date_option(self, name: str, default: "arrow.Arrow", help: str) -> None:
        """An option whose value is an Arrow, at midnight UTC if it is given."""
        text = f"{help} Use YYYY-MM-DD format. Defaults to {default.format('YYYY-MM-DD')}."
        self.dates.append(self.add_argument(name, type=self.arrow_date, default=default, help=text).dest)

    @staticmethod
    def arrow_date(text: str) -> "arrow.Arrow":
        """YYYYMMDD is read too, since that is how dates come out of file names and schedules."""
        try:
            import arrow
        except ImportError:
            raise argparse.ArgumentTypeError(str(missing_extra("workers", "a date option"))) from None
        try:
            return arrow.get(text, ["YYYY-MM-DD", "YYYYMMDD"])
        except ValueError:
            raise argparse.ArgumentTypeError(f'"{text}" is not a date: use YYYY-MM-DD') from None


class NowcastWorker:
    """A worker in the manner of NEMO_Nowcast. Call `init_cli`, add arguments to `cli`, then call `run`."""

    def __init__(self, name: str, description: str | None = None, package: str | None = None) -> None:
        self.name = name
        self.description = description
        self.logger = logging.getLogger(name)
        self.config = Config()
        main = sys.modules["__main__"]
        self._module = main.__spec__.name if main.__spec__ else ".".join(filter(None, (package, name)))
        self._link = WorkerChannel.inherited()
        self._messages: list[str] = []
        self._debug = False

    def init_cli(self) -> None:
        self.cli = CommandLine(f"python -m {self._module}", self.description)

    def run(self, worker_func: Callable[..., Any], success: Reporter, failure: Reporter) -> None:
        """Do the work and report it. Return after a success; else exit with 1 (failure) or 3 (crash)."""
        arguments = self.cli.parser.parse_args()
        self._debug = arguments.debug
        with self._managed(arguments):
            try:
                report = self._work(arguments, worker_func, success, failure)
                self._ask(channel.END, **report)
            except (Exception, SystemExit, KeyboardInterrupt) as error:
                self.logger.critical("unhandled exception", exc_info=True)
                report = {"outcome": "crash", "error": explain(error)}
                with contextlib.suppress(PumpError):
                    self._ask(channel.END, **report)
        if code := EXIT_CODES[report["outcome"]]:
            sys.exit(code)

    def tell_manager(self, msg_type: str, payload: Any = None) -> ManagerReply | None:
        """Report progress, or with "need" ask for a part of the checklist. `--debug` sends nothing."""
        if msg_type not in (channel.NEED, channel.CLEAR_CHECKLIST):
            self._require_registered(msg_type)
        if self._debug:
            self.logger.debug("would have told the manager: %s %r", msg_type, payload)
            return None
        answer = self._ask(channel.TELL, message=msg_type, payload=payload)
        return ManagerReply(
            "manager", "checklist cleared" if msg_type == channel.CLEAR_CHECKLIST else "ack", answer
        )

    def _work(
        self,
        arguments: argparse.Namespace,
        worker_func: Callable[..., Any],
        success: Reporter,
        failure: Reporter,
    ) -> dict[str, Any]:
        try:
            report = {"outcome": "success", "payload": worker_func(arguments, self.config, self.tell_manager)}
        except WorkerError as error:
            report = {"outcome": "failure", "error": str(error) or "the worker raised WorkerError"}
        message = (success if report["outcome"] == "success" else failure)(arguments)
        self._require_registered(message)
        if message not in EXIT_CODES:
            return report | {"message": message}
        if EXIT_CODES[message] > EXIT_CODES[report["outcome"]]:
            return {"outcome": message, "error": f'the worker reported "{message}"'}
        return report

    def _require_registered(self, message: object) -> None:
        if message not in self._messages:
            raise PumpError(f"the message type {message!r} is not registered: add it to the task's messages")

    def _ask(self, subject: str, **fields: Any) -> Any:
        assert self._link
        try:
            return self._link.ask(subject, **fields)
        except (EOFError, OSError):
            raise PumpError("pump has gone, so the worker cannot report to it") from None

    @contextlib.contextmanager
    def _managed(self, arguments: argparse.Namespace) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            manager = None
            if self._link is None:
                manager, self._link = _start_manager(arguments.config_file)
                stack.callback(manager.wait)
            stack.callback(self._link.close)
            try:
                self._take_up(arguments)
            except (PumpError, OSError) as error:
                if not (
                    manager and isinstance(error.__context__, EOFError | OSError)
                ):  # else it has said why
                    print(explain(error), file=sys.stderr)
                sys.exit(2)
            yield

    def _take_up(self, arguments: argparse.Namespace) -> None:
        dates = {name: getattr(arguments, name).format("YYYYMMDD") for name in self.cli.dates}
        words = [word for word in sys.argv[1:] if word != "--debug"]
        words.remove(next(word for word in words if Path(word) == arguments.config_file))
        init_message = self._ask(
            channel.HELLO,
            name=self.name,
            module=self._module,
            words=words,
            values=vars(arguments),
            dates=dates,
        )
        config = init_message["config"]
        self.config.update(read_config(config) if isinstance(config, Path) else config)
        self.config.file = config if isinstance(config, Path) else arguments.config_file
        self._messages = init_message["messages"]
        start_logging(init_message["logs"], debug=self._debug)


def _start_manager(settings: Path) -> tuple["subprocess.Popen[bytes]", WorkerChannel]:
    """A worker that is started by hand gets a process of pump's to report to, as one that pump starts has."""
    ours, theirs = socket.socketpair()
    with theirs:
        manager = subprocess.Popen(
            [sys.executable, "-P", "-m", "pump", "task", "attend", "--", os.fspath(settings)],
            env=os.environ | {channel.VARIABLE: str(theirs.fileno())},
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
        )
    return manager, WorkerChannel(ours)

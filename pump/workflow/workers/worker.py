"""The frame of a nowcast worker. It runs in the worker's own process, and imports little."""

import argparse
import contextlib
import json
import logging
import os
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from pump.errors import PumpError, explain
from pump.workflow.workers import channel
from pump.workflow.workers.channel import WorkerChannel
from pump.workflow.workers.command_line import CommandLineInterface
from pump.workflow.workers.config import Config
from pump.workflow.workers.logs import REPORTED, start_logging

EXIT_CODES = {"success": 0, "failure": 1, "crash": 3}  # 2 is for wrong arguments or settings

Reporter = Callable[[argparse.Namespace], str]


class WorkerError(Exception):
    """Raised by a worker's function for a failure that it expected. Any other exception is a crash."""


class ManagerReply(NamedTuple):
    """The answer to `tell_manager`."""

    source: str
    type: str
    payload: Any = None


@dataclass
class NextWorker:
    """A worker to be started: its module, its arguments, and one of the system's enabled hosts."""

    module: str
    args: list[str] = field(default_factory=list)
    host: str = "localhost"

    def launch(self, config: object = None, logger_name: str | None = None) -> None:
        """Have pump start it. Only a worker's function can call this."""
        if NowcastWorker.running is None:
            raise PumpError("only a running worker can launch another")
        NowcastWorker.running.launch(self)

    def as_table(self) -> dict[str, Any]:
        return {"module": self.module, "args": [str(word) for word in self.args or ()], "host": self.host}


class NowcastWorker:
    """A worker in the manner of NEMO_Nowcast. Call `init_cli`, add arguments to `cli`, then call `run`."""

    running: ClassVar["NowcastWorker | None"] = None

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
        self.log_directory: Path | None = None  # None on another host, whose log goes to pump

    def init_cli(self) -> None:
        package, _, name = self._module.rpartition(".")
        self.cli = CommandLineInterface(name, package, self.description)
        self.cli.build_parser()
        self.cli.add_argument(
            "--debug",
            action="store_true",
            help="Do the work, but log only to the console, report nothing and start nothing after it.",
        )

    def run(self, worker_func: Callable[..., Any], success: Reporter, failure: Reporter) -> None:
        """Do the work and report it. Return after a success; else exit with 1 (failure) or 3 (crash)."""
        arguments = self.cli.parser.parse_args()
        self._debug = arguments.debug
        NowcastWorker.running = self
        with self._managed(arguments):
            try:
                report = self._work(arguments, worker_func, success, failure)
                self._ask(channel.END, **report)
            except (Exception, SystemExit, KeyboardInterrupt) as error:
                self.logger.critical("unhandled exception", exc_info=True, extra={REPORTED: True})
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

    def launch(self, worker: NextWorker) -> None:
        """Have pump start another worker of the system. `--debug` starts nothing."""
        if self._debug:
            self.logger.debug("would have launched %s", worker)
        elif refusal := self._ask(channel.LAUNCH, **worker.as_table()):
            raise WorkerError(refusal)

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
        if message in self._messages:
            return
        complaint = (
            f"the message type {message!r} is not registered: add it to the task's messages, "
            "or to the message registry"
        )
        if not self._debug:
            raise PumpError(complaint)
        self.logger.warning(complaint)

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
        if isinstance(config, dict):
            self.config.update(config)
            self.config.file = arguments.config_file
        else:
            self.config.load(config)
        self._messages = init_message["messages"]
        assert self._link
        self.log_directory = init_message["logs"] and Path(init_message["logs"])
        start_logging(self.log_directory, self.config, self._link, debug=self._debug)


def _start_manager(settings: Path) -> tuple["subprocess.Popen[bytes]", WorkerChannel]:
    """A worker that is started by hand gets a process of pump's to report to, as one that pump starts has."""
    own = [sys.executable, os.fspath(settings), os.environ.get("PYTHONPATH", "")]
    python, file, path = json.loads(os.environ.pop(channel.MANAGER, "null")) or own
    ours, theirs = socket.socketpair()
    with theirs:
        manager = subprocess.Popen(
            [python, "-P", "-m", "pump", "task", "attend", "--", file],
            env=os.environ | {channel.VARIABLE: str(theirs.fileno()), "PYTHONPATH": path},
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
        )
    return manager, WorkerChannel(ours)

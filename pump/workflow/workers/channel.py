"""How a worker or plugin talks to the process that looks after it: over a socket that it inherits.

It sends lines of JSON. The answers are pickled, so that the dates in a `config` stay dates.
"""

import _thread  # `threading` would add to the start and the end of each fork
import json
import os
import pickle
import socket
from typing import Any

VARIABLE = "PUMP_LINK"  # holds the socket's descriptor
MANAGER = "PUMP_MANAGER"  # from `pump worker`: pump's own Python, settings file and module path, as JSON
HELLO, TELL, END = "hello", "tell", "end"
LOG = "log"  # the only subject that gets no answer
LAUNCH = "launch"
EXPIRED = "expired"  # the question of the `cleanup` plugin
NEED, CLEAR_CHECKLIST = "need", "clear checklist"
PROTOCOL = 4  # of pickle: the worker may have an older Python
LONGEST_LINE = 8 * 1024 * 1024


class WorkerChannel:
    """A worker's connection to the pump that manages it."""

    def __init__(self, connection: socket.socket) -> None:
        connection.set_inheritable(False)
        self._connection = connection
        self._answers = connection.makefile("rb")
        self._asking = _thread.allocate_lock()
        self._sending = _thread.RLock()  # a signal handler may log

    @classmethod
    def inherited(cls) -> "WorkerChannel | None":
        descriptor = os.environ.pop(VARIABLE, None)  # the programs that this one starts have no link
        return cls(socket.socket(fileno=int(descriptor))) if descriptor else None

    def ask(self, subject: str, **fields: Any) -> Any:
        """Raise EOFError or OSError if the other side has gone."""
        with self._asking:
            self.send(subject, **fields)
            return pickle.load(self._answers)

    def send(self, subject: str, **fields: Any) -> None:
        line = json.dumps([subject, _plain(fields)]).encode() + b"\n"
        if len(line) > LONGEST_LINE:
            raise ValueError("a message to pump may not be larger than 8 MiB")
        with self._sending:
            self._connection.sendall(line)

    def close(self) -> None:
        self._answers.close()
        self._connection.close()


def _plain(value: object) -> object:
    """Checklists hold paths, dates and sets."""
    if isinstance(value, dict):
        return {_plain(str(key)): _plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_plain(inner) for inner in value]
    if value is None or isinstance(value, int | float):
        return value
    return str(value).encode(errors="backslashreplace").decode()

"""How a worker or plugin talks to the process that looks after it: over a socket that it inherits.

It sends lines of JSON. The answers are pickled, so that the dates in a `config` stay dates.
"""

import json
import os
import pickle
import socket
import threading
from typing import Any

VARIABLE = "PUMP_LINK"  # holds the socket's descriptor
HELLO, TELL, END = "hello", "tell", "end"
EXPIRED = "expired"  # the question of the `cleanup` plugin
NEED, CLEAR_CHECKLIST = "need", "clear checklist"
LONGEST_LINE = 8 * 1024 * 1024


class WorkerChannel:
    """A worker's connection to the pump that manages it."""

    def __init__(self, connection: socket.socket) -> None:
        connection.set_inheritable(False)
        self._stream = connection.makefile("rwb")
        self._lock = threading.Lock()
        connection.close()  # the stream keeps it open

    @classmethod
    def inherited(cls) -> "WorkerChannel | None":
        descriptor = os.environ.pop(VARIABLE, None)  # the programs that this one starts have no link
        return cls(socket.socket(fileno=int(descriptor))) if descriptor else None

    def ask(self, subject: str, **fields: Any) -> Any:
        """Raise EOFError or OSError if the other side has gone."""
        line = json.dumps([subject, _plain(fields)]).encode() + b"\n"
        if len(line) > LONGEST_LINE:
            raise ValueError("a message to pump may not be larger than 8 MiB")
        with self._lock:
            self._stream.write(line)
            self._stream.flush()
            return pickle.load(self._stream)

    def close(self) -> None:
        self._stream.close()


def _plain(value: object) -> object:
    """Checklists hold paths, dates and sets."""
    if isinstance(value, dict):
        return {_plain(str(key)): _plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_plain(inner) for inner in value]
    if value is None or isinstance(value, int | float):
        return value
    return str(value).encode(errors="backslashreplace").decode()

"""Hooks that pump imports. Tests steer them through files in pump's working directory."""

import contextlib
import os
import signal
import socket
import sys
import threading


class Freezer:
    """Stops the first pump that renames a file to `hot`, after its last look at its grant."""

    def on_start(self):
        socket.gethostname = lambda: os.environ["HOST_NAME"]  # each pump stands for a host
        sys.addaudithook(self._audit)

    def _audit(self, event, arguments):
        if event == "os.rename" and str(arguments[1]).endswith("/hot"):
            with contextlib.suppress(FileExistsError):
                os.mkdir("frozen")
                signal.pthread_kill(threading.get_ident(), signal.SIGSTOP)

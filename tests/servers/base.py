"""What every server shares: a temporary directory, ports of its own, and start, stop and kill."""

import contextlib
import os
import random
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import psutil
import pytest

HOST = "127.0.0.1"
ROOT = os.geteuid() == 0
PROJECT = Path(__file__).resolve().parents[2]
START_TIMEOUT = 180
FROM_CONDA = ("weed", "docker-compose")

_reservations = []


def free_port():
    """A port that nothing listens on, and that no other test process gets while this one lives.

    It lies below the kernel's range for outgoing connections, so it stays free while a server is down.
    """
    while True:
        port = random.SystemRandom().randrange(10_000, 32_000)
        reservation = socket.socket(socket.AF_UNIX)
        try:
            reservation.bind(f"\0pump-test-port-{port}")
            socket.create_server((HOST, port)).close()
        except OSError:
            reservation.close()
        else:
            _reservations.append(reservation.detach())
            return port


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def program(name, *places):
    """The path of an installed program, looked for in `places` first."""
    path = [*places, PROJECT / ".venv/tools/bin", os.environ["PATH"], "/usr/sbin"]
    found = shutil.which(name, path=os.pathsep.join(map(str, path)))
    if found is None and name in FROM_CONDA:
        pytest.skip(f"{name} is not installed: `make test-all` gets it from conda-forge")
    if found is None:
        raise FileNotFoundError(f"{name} is not installed: `make test` installs what the tests need")
    return found


class Child:
    """A process and its descendants, with their output in a file. They do not outlive this process."""

    def __init__(self, command, log_file, **options):
        with open(log_file, "ab") as log:
            self.process = subprocess.Popen(
                [str(word) for word in command],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **options,
            )
        self.pid = self.process.pid
        # If we are killed, the pipe closes and the guard ends the child's process group.
        self._guard = subprocess.Popen(
            ["sh", "-c", f"read _; kill -KILL -{self.pid}"],
            stdin=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    @property
    def running(self):
        return self.process.poll() is None

    def family(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            if self.running:
                leader = psutil.Process(self.pid)
                return [leader, *leader.children(recursive=True)]
        return []

    def end(self, how=signal.SIGKILL, timeout=60):
        """Signal the process and wait for it, then kill what it left behind."""
        family = self.family()
        self.process.send_signal(how)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(timeout)
        for member in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
                while member.status() != psutil.STATUS_ZOMBIE:
                    time.sleep(0.005)
        self._guard.kill()
        self._guard.stdin.close()
        self._guard.wait()
        return self.process.wait()


class Server:
    """A subclass gives `command`. After `stop` or `kill`, `start` brings back the same ports and data."""

    stop_signal = signal.SIGTERM

    def __init__(self):
        if os.environ.get("PUMP_TEST_NO_SERVERS"):
            pytest.skip("needs a server")
        self.home = Path(tempfile.mkdtemp(prefix=f"pump-{type(self).__name__.lower()}-"))
        self.port = free_port()
        self.child = None

    def command(self):
        raise NotImplementedError

    def options(self):
        """More arguments for `subprocess.Popen`."""
        return {}

    def ready(self):
        return listening(self.port)

    def write(self, name, text):
        path = self.home / name
        path.write_text(text)
        return path

    @property
    def log(self):
        return (self.home / "server.log").read_text(errors="replace")

    def start(self):
        """Return once the server answers. Does nothing if it is running."""
        if self.child is None:
            self.child = Child(self.command(), self.home / "server.log", cwd=self.home, **self.options())
            self._wait_until_ready()

    def _wait_until_ready(self):
        deadline = time.monotonic() + START_TIMEOUT
        while not self.ready():
            if not self.child.running or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"{type(self).__name__} did not start:\n{self.log[-4000:]}")
            time.sleep(0.02)

    def stop(self):
        self._end(self.stop_signal)

    def kill(self):
        self._end(signal.SIGKILL)

    def _end(self, how):
        if self.child is not None:
            self.child.end(how)
            self.child = None

    def restart(self):
        self.stop()
        self.start()

    def close(self):
        self.kill()
        shutil.rmtree(self.home)

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *exception):
        self.close()

"""Run pump the way its users do: as a process, from a settings file.

with PumpProcess(tmp_path, settings_text) as pump:       # python -m pump run settings.toml
    pump.wait_for_log("consuming")
    pump.eventually(target.exists)       # fails at once, with the log, if pump has exited
    pump.command("status", "--json").stdout
    pump.kill(); pump.start()
    assert pump.stop() == 0

run_pump("check", settings_file).returncode
"""

import os
import re
import signal
import subprocess
import sys

from tests.servers.base import PROJECT, Child
from tests.support.waiting import TIMEOUT, eventually

PUMP = [sys.executable, "-m", "pump"]


def _environment(extra):
    return {**os.environ, "PYTHONPATH": str(PROJECT), **(extra or {})}


def run_pump(*arguments, env=None, timeout=TIMEOUT, **options):
    """Run a command to its end, and return its `returncode`, `stdout` and `stderr`."""
    command = [*PUMP, *map(str, arguments)]
    return subprocess.run(
        command, env=_environment(env), timeout=timeout, capture_output=True, text=True, **options
    )


class Process:
    """A program that can be started again and again. Its log holds the output of every run."""

    def __init__(self, arguments, log_file, env):
        self.arguments = arguments
        self.log_file = log_file
        self.env = env
        self.child = None

    @property
    def pid(self):
        return self.child.pid

    @property
    def running(self):
        return self.child is not None and self.child.running

    @property
    def log(self):
        return self.log_file.read_text(errors="replace")

    def start(self):
        assert not self.running, "it is running already"
        self.close()
        self.child = Child(self.arguments, self.log_file, cwd=self.log_file.parent, env=self.env)

    def signal(self, number):
        self.child.process.send_signal(number)

    def wait(self, timeout=TIMEOUT):
        """Wait for the process to end, and return its exit code."""
        try:
            return self.child.process.wait(timeout)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"still running after {timeout} s:\n{self.log[-4000:]}") from None

    def stop(self, timeout=TIMEOUT):
        self.signal(signal.SIGTERM)
        return self.wait(timeout)

    def kill(self):
        """kill -9 to this process alone. Its children go on, as they would in real life."""
        self.signal(signal.SIGKILL)
        self.wait()

    def eventually(self, condition, timeout=TIMEOUT):
        """Wait for something that this process should bring about."""

        def while_running():
            was_running = self.running
            try:
                value = condition()
                assert value, f"last value: {value!r}"
            except AssertionError as failure:
                if was_running:
                    raise
                raise ChildProcessError(f"it exited with {self.wait()}") from failure
            return value

        try:
            return eventually(while_running, timeout, what=condition)
        except (AssertionError, ChildProcessError) as failure:
            failure.add_note(f"The end of {self.log_file}:\n{self.log[-4000:]}")
            raise

    def wait_for_log(self, pattern, timeout=TIMEOUT):
        return self.eventually(lambda: re.search(pattern, self.log), timeout)

    def close(self):
        if self.child is not None:
            self.child.end()
            self.child = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.close()


class PumpProcess(Process):
    """`pump run` on `<directory>/<name>.toml`. `wrapper` goes before the command, such as strace."""

    def __init__(self, directory, settings, *, name="settings", env=None, wrapper=()):
        directory.mkdir(parents=True, exist_ok=True)
        self.settings = directory / f"{name}.toml"
        self.settings.write_text(settings)
        super().__init__(
            [*wrapper, *PUMP, "run", self.settings], directory / f"{name}.log", _environment(env)
        )

    def command(self, name, *arguments):
        """Run another command on the same settings: `command("retry list", "--json")`."""
        return run_pump(*name.split(), self.settings, *arguments, env=self.env)

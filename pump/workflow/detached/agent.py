"""The program that starts, follows and ends one detached job, on the job's host.

pump sends this text to a Python there, so it uses only the standard library of Python 3.8. It reads lines of
JSON: a request, and then answers for the job. Each line that it writes begins with `MARK`, since a login may
print lines too. The job belongs to a supervisor, a daemon that keeps everything in the job's directory:

| File      | Holds |
|-----------|-------|
| `lock`    | Nothing. The supervisor has it locked |
| `alive`   | The job's host and process group. The job's processes have it locked |
| `output`  | What the job prints |
| `events`  | What the job has sent over its channel. A line is known by the position of its end |
| `answer-N`| pump's answer to the event N |
| `cancel`  | Nothing. It tells the supervisor to end the job |
| `exit`    | How the job has ended |
"""

from __future__ import annotations

import base64
import contextlib
import fcntl
import json
import os
import pickle
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Any

MARK = "pump-agent "
BATCH = 256 * 1024
TAIL = 16 * 1024
GRACE = 10.0  # between SIGTERM and SIGKILL
REMEMBER_ENDED = 3600.0  # against a request to start that an old connection delivers late


def say(**message: Any) -> None:
    sys.stdout.write(f"\n{MARK}{json.dumps(message)}\n")
    sys.stdout.flush()


def save(file: Path, data: bytes) -> None:
    part = file.with_name(f"{file.name}.{os.getpid()}")
    with part.open("wb") as stream:
        stream.write(data)
        stream.flush()
        os.fsync(stream.fileno())
    part.replace(file)


def read(file: Path, position: int, size: int) -> bytes:
    """A negative position counts from the end."""
    try:
        with file.open("rb") as stream:
            stream.seek(position if position >= 0 else max(0, file.stat().st_size + position))
            return stream.read(size)
    except FileNotFoundError:
        return b""


def is_locked(file: Path) -> bool:
    try:
        with file.open("rb") as stream:
            fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def signal_group(group: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)


class JobSupervisor:
    """Runs the job, keeps its time limit, and stands in for pump on its channel."""

    def __init__(self, directory: Path, job: dict[str, Any]) -> None:
        self.directory = directory
        self.job = job
        self.report = None
        self.over = threading.Event()

    def run(self) -> None:
        ours, theirs = socket.socketpair()
        try:
            with theirs:
                process = self.start(theirs.fileno())
        except (OSError, ValueError) as error:
            ending: dict[str, Any] = {"error": str(error)}
        else:
            listener = threading.Thread(target=self.listen, args=(ours,), daemon=True)
            listener.start()
            code = self.wait(process)
            self.over.set()
            with contextlib.suppress(OSError):  # a program that it has left behind may have the other end
                ours.shutdown(socket.SHUT_RD)
            listener.join(GRACE)
            ending = {"code": code, "report": self.report}
        save(self.directory / "exit", json.dumps(ending).encode())

    def start(self, link: int) -> subprocess.Popen[bytes]:
        job = self.job
        environment = {**(os.environ if job["inherit"] else {}), **job["environment"]}
        for name, text in job["library"].items():
            file = self.directory / "library" / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text, "utf-8")
        if job["library"]:
            path = (str(self.directory / "library"), environment.get("PYTHONPATH"))
            environment["PYTHONPATH"] = os.pathsep.join(filter(None, path))
        if job["hello"]:
            environment["PUMP_LINK"] = str(link)
        with (self.directory / "output").open("ab") as output, (self.directory / "alive").open("a") as alive:
            fcntl.flock(alive, fcntl.LOCK_EX)
            os.fsync(alive.fileno())  # it is also the proof that the job has been started
            process = subprocess.Popen(
                job["arguments"],
                cwd=os.path.expanduser(job["directory"]),
                env=environment,
                stdout=output,
                stderr=output,
                pass_fds=[alive.fileno(), *([link] if job["hello"] else [])],
                start_new_session=True,
            )
            alive.write(f"{socket.gethostname()} {process.pid}")
        return process

    def wait(self, process: subprocess.Popen[bytes]) -> int | None:
        """Return its exit code, or None if it had to be ended."""
        ended = threading.Event()

        def reap() -> None:
            process.wait()
            ended.set()

        threading.Thread(target=reap, daemon=True).start()
        deadline = time.monotonic() + self.job["timeout"]
        while not ended.wait(0.2):
            if time.monotonic() > deadline or (self.directory / "cancel").exists():
                signal_group(process.pid, signal.SIGTERM)
                ended.wait(GRACE)
                signal_group(process.pid, signal.SIGKILL)
                ended.wait()
                return None
        if process.returncode:  # what a program that succeeds has left running is meant to go on
            signal_group(process.pid, signal.SIGKILL)
        return process.returncode

    def listen(self, link: socket.socket) -> None:
        with contextlib.suppress(ConnectionError), (self.directory / "events").open("ab") as events:
            for line in link.makefile("rb"):
                try:
                    subject, fields = json.loads(line)
                except ValueError:  # forked processes have logged at once
                    continue
                if subject == "hello":
                    link.sendall(base64.b64decode(self.job["hello"]))
                elif subject == "end":
                    self.report = fields
                    link.sendall(pickle.dumps(None, 4))
                else:
                    events.write(line)
                    events.flush()
                    if subject != "log":
                        link.sendall(self.await_answer(self.directory / f"answer-{events.tell()}"))

    def await_answer(self, file: Path) -> bytes:
        while not file.exists():
            if self.over.wait(0.05):
                return b""
        answer = file.read_bytes()
        file.unlink()
        return answer


def tombstone(directory: Path) -> Path:
    return directory.with_name(f"{directory.name}.ended")


def start(directory: Path, job: dict[str, Any]) -> None:
    """Start the job, unless that has been done."""
    directory.mkdir(mode=0o700, exist_ok=True)
    with (directory / "lock").open("ab") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return
        if (directory / "alive").exists() or (directory / "exit").exists() or tombstone(directory).exists():
            return
        if os.fork():
            return
        try:
            os.setsid()
            null = os.open(os.devnull, os.O_RDWR)
            for descriptor in (0, 1, 2):
                os.dup2(null, descriptor)
            JobSupervisor(directory, job).run()
        finally:
            os._exit(0)


def end_orphans(directory: Path) -> None:
    """Kill a job that has lost its supervisor, and return when it is gone."""
    while is_locked(directory / "alive") and not (directory / "exit").exists():
        host, _, group = read(directory / "alive", 0, 1024).decode().partition(" ")
        if host == socket.gethostname():  # several hosts may share a name and a home directory
            signal_group(int(group), signal.SIGKILL)
        time.sleep(0.1)


def take_answers(directory: Path) -> None:
    try:
        for line in sys.stdin.buffer:
            event, answer = json.loads(line)
            save(directory / f"answer-{event}", base64.b64decode(answer))
    finally:
        os._exit(0)  # pump has gone


def new_events(file: Path, position: int) -> list[list[Any]]:
    found: list[list[Any]] = []
    with contextlib.suppress(FileNotFoundError), file.open("rb") as stream:
        stream.seek(position)
        for line in stream.readlines(BATCH):
            if line.endswith(b"\n"):
                position += len(line)
                found.append([position, *json.loads(line)])
    return found


def follow(directory: Path, event: int, printed: int) -> None:
    """Send what has come after these positions, until the job has ended."""
    threading.Thread(target=take_answers, args=(directory,), daemon=True).start()
    say(events=[], output="", printed=printed)
    pause = 0.0
    while True:
        running = is_locked(directory / "lock")  # first, so that nothing comes after the last reading
        events, output = new_events(directory / "events", event), read(directory / "output", printed, BATCH)
        if events or output:
            event, printed, pause = events[-1][0] if events else event, printed + len(output), 0.0
            say(events=events, output=base64.b64encode(output).decode(), printed=printed)
        if not (running or events):
            break
        pause = min(pause + 0.005, 0.25)
        time.sleep(pause)
    end_orphans(directory)
    lost = {"error": "it was lost: its host has restarted, or its supervisor or files were removed"}
    ending = json.loads(read(directory / "exit", 0, -1) or json.dumps(lost))
    say(exit=ending, output=base64.b64encode(read(directory / "output", -TAIL, TAIL)).decode())


def discard(directory: Path) -> None:
    """End the job if it runs, and delete its files."""
    tombstone(directory).touch()
    if directory.exists():
        (directory / "cancel").touch()
        while is_locked(directory / "lock"):
            time.sleep(0.05)
        end_orphans(directory)
        shutil.rmtree(directory, ignore_errors=True)
    for file in directory.parent.glob("*.ended"):
        with contextlib.suppress(FileNotFoundError):
            if file.stat().st_mtime < time.time() - REMEMBER_ENDED:
                file.unlink()
    say(discarded=True)


def main() -> None:
    say(ready=True)
    request = json.loads(sys.stdin.buffer.readline())
    directory = Path(request["directory"]).expanduser()
    directory.parent.mkdir(parents=True, exist_ok=True)
    if request.get("discard"):
        discard(directory)
    else:
        if request["job"]:
            start(directory, request["job"])
        follow(directory, request["event"], request["printed"])
    os._exit(0)  # a thread is still reading


if __name__ == "__main__":
    main()

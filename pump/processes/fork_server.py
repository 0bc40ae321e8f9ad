"""A Python process that has imported the libraries of some jobs, and starts each job as a fork of itself.

It runs under the job's own Python, so it uses only the standard library, as of version 3.9.

A module's first job gets a new interpreter, which reports what it has imported. Before its second job, the
libraries among those are imported here. The user's own modules never are, so each job has them afresh.

Each byte on the control socket brings the descriptors of one job: its status socket, its output, and those
that it inherits. The request is a line on the status socket. The answers are lines too: the process id, and
the exit code, with STALE before them if a library has been installed or removed.
"""

from __future__ import annotations

import atexit
import contextlib
import gc
import glob
import importlib
import importlib.util
import json
import os
import runpy
import select
import signal
import socket
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

STALE, PID = "stale", "pid "
TRIAL_LIMIT = 60  # seconds, for trying out the imports of one module's libraries
_MOST_DESCRIPTORS = 8
_FRAME = "pump"  # around every worker and plugin: a library, wherever it is installed
_PLUGIN_HOST = "pump.workflow.plugins.host"
_FRAME_DIRECTORY = os.path.join(os.path.dirname(os.path.dirname(__file__)), "")
_ENVIRON = ("os", "collections.abc", "_collections_abc")  # the modules that `os.environ` is made of


class Profile(NamedTuple):
    """What a module's first job has imported."""

    libraries: list[str]
    own: list[str]  # the user's packages
    times: dict[str, int]  # of the user's files
    forks: bool  # whether it would run the same with its libraries imported beforehand


def _package(name: str) -> str:
    return name.partition(".")[0]


def _library_directories() -> list[str]:
    installed = [path for path in sys.path if os.path.basename(path) in ("site-packages", "dist-packages")]
    standard = os.path.dirname(os.__file__)
    return [*installed, standard, os.path.join(standard, "lib-dynload")]


def _installed_from_source(directories: Iterable[str]) -> set[str]:
    """The packages that came from a directory or a repository, as the user's own do."""
    packages = set()
    for directory in directories:
        for mark in glob.glob(os.path.join(glob.escape(directory), "*.dist-info", "direct_url.json")):
            listing = os.path.join(os.path.dirname(mark), "RECORD")
            with contextlib.suppress(OSError, ValueError), open(mark) as origin, open(listing) as record:
                if json.load(origin).keys() & {"dir_info", "vcs_info"}:
                    packages |= {_package(line.partition("/")[0]) for line in record}
    return packages


def _times(paths: Iterable[str]) -> dict[str, int]:
    found = {}
    for path in paths:
        with contextlib.suppress(OSError):
            found[path] = os.stat(path).st_mtime_ns
    return found


class Profiler:
    """Watches a module's first job, and writes its Profile at the end."""

    def __init__(self, descriptor: int, request: dict[str, Any]) -> None:
        os.set_inheritable(descriptor, False)
        self._descriptor = descriptor
        self._module = request["arguments"][0]
        self._directories = _library_directories()
        self._own = {_package(request["name"].partition(":")[0])} | _installed_from_source(self._directories)
        self._own -= {_FRAME, ""}
        self._path, self._pid = list(sys.path), os.getpid()
        self._before_a_setting: set[str] | None = None
        sys.addaudithook(self._watch)
        atexit.register(self._report)

    def _is_library(self, name: str, file: str) -> bool:
        if file.startswith(_FRAME_DIRECTORY):  # it holds a stand-in for another package too
            return _package(name) == _FRAME
        # Libraries give their modules other names too, so it is the place that counts.
        places = tuple(os.path.join(each, "") for each in self._directories)
        return _package(name) not in (*self._own, "__main__") and file.startswith(places)

    def _watch(self, event: str, _arguments: object) -> None:
        """A library may read the environment as it is imported, as for OMP_NUM_THREADS."""
        if event == "os.putenv" and self._before_a_setting is None:
            frame = sys._getframe(1)
            while frame.f_back and frame.f_globals.get("__name__") in _ENVIRON:
                frame = frame.f_back
            if not self._is_library(frame.f_globals.get("__name__", ""), frame.f_code.co_filename):
                self._before_a_setting = set(sys.modules)

    def _report(self) -> None:
        if os.getpid() != self._pid:
            return
        libraries, own = [], set(self._own)
        spec = importlib.util.find_spec(self._module)
        files = [spec.origin] if spec and spec.origin else []
        for name, module in list(sys.modules.items()):
            # Not by getattr, which would load a lazy module.
            names = object.__getattribute__(module, "__dict__") if issubclass(type(module), type(sys)) else {}
            if isinstance(file := names.get("__file__"), str) and not name.startswith("__"):
                if self._is_library(name, file):
                    libraries.append(name)
                else:
                    own.add(_package(name))
                    files.append(file)
        if self._module == _PLUGIN_HOST and self._is_library(self._module, files[0]):
            libraries.append(self._module)
        later = set() if self._before_a_setting is None else set(libraries) - self._before_a_setting
        with open(self._descriptor, "w") as stream:
            json.dump(
                Profile(libraries, sorted(own), _times(files), sys.path == self._path and not later), stream
            )


def _import(names: Iterable[str]) -> None:
    for name in names:
        with contextlib.suppress(Exception, SystemExit):  # the job will find that out for itself
            importlib.import_module(name)


def _what_a_fork_breaks() -> tuple[int, int]:
    """How many threads and open files there are. A library that expects forks ends its threads at one."""
    if not (pid := os.fork()):
        os._exit(0)
    os.waitpid(pid, 0)
    return len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd"))


def _scratch_file(directory: str) -> int:
    """One with no name. Conda's Pythons lack `memfd_create`, and `tempfile` would add to each fork."""
    path = os.path.join(directory, f"scratch-{os.urandom(8).hex()}")
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    os.unlink(path)
    return descriptor


def _first_unsafe(packages: dict[str, list[str]], own: set[str], scratch: str) -> str | None:
    """Try the imports in a fork. None may leave a thread or an open file, or import the user's code."""
    with open(_scratch_file(scratch), "w+") as progress:
        if not (pid := os.fork()):
            try:
                signal.set_wakeup_fd(-1)
                signal.alarm(TRIAL_LIMIT)
                before = _what_a_fork_breaks()
                for package, names in packages.items():
                    print(package, file=progress, flush=True)
                    _import(names)
                    if _what_a_fork_breaks() != before or own & sys.modules.keys():
                        os._exit(1)
                os._exit(0)
            finally:
                os._exit(1)
        if not os.waitpid(pid, 0)[1]:
            return None
        progress.seek(0)
        return [next(iter(packages)), *progress.read().split()][-1]


class ForkedJob(NamedTuple):
    """A running fork."""

    status: socket.socket
    name: str
    report: int | None  # the descriptor of a first job's Profile

    def close(self) -> None:
        self.status.close()
        if self.report is not None:
            os.close(self.report)


class Server:
    """Forks for each request, and reports how each fork ends."""

    def __init__(self, control: socket.socket) -> None:
        self._control = control
        self._woken, self._wake = socket.socketpair()
        self._jobs: dict[int, ForkedJob] = {}
        self._profiles: dict[str, Profile] = {}
        self._own: set[str] = set()
        self._installed = _times(_library_directories())

    def serve(self) -> dict[str, Any] | None:
        """Return in each fork, with its request. Return None when pump has gone, however that came about."""
        self._wake.setblocking(False)
        signal.set_wakeup_fd(self._wake.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a service manager sends it to all at once
        poll = select.poll()
        for each in (self._control, self._woken):
            poll.register(each, select.POLLIN)
        while True:
            for ready, _ in poll.poll():
                if ready == self._woken.fileno():
                    self._woken.recv(4096)
                    self._reap()
                elif not (descriptors := socket.recv_fds(self._control, 1, _MOST_DESCRIPTORS)[1]):
                    for pid in self._jobs:
                        _kill(pid)
                    return None
                elif request := self._fork(socket.socket(fileno=descriptors[0]), descriptors[1:]):
                    return request

    def _fork(self, status: socket.socket, descriptors: list[int]) -> dict[str, Any] | None:
        try:
            with status.makefile("rb") as lines:
                request: dict[str, Any] = json.loads(lines.readline())
            if stale := _times(self._installed) != self._installed:
                status.sendall(f"{STALE}\n".encode())
            warm = not stale and self._prepare(request["name"], request["scratch"])
            report = None if warm else _scratch_file(request["scratch"])
            if not (pid := os.fork()):
                return self._become(request, status, descriptors, report)
            self._jobs[pid] = ForkedJob(status, request["name"], report)
        except (OSError, ValueError):  # pump has given the job up, or hears that it could not be started
            status.close()
        for descriptor in descriptors:
            os.close(descriptor)
        return None

    def _prepare(self, name: str, scratch: str) -> bool:
        """Import a module's libraries, and return whether its job can be a fork."""
        profile = self._profiles.get(name)
        if not profile or not profile.forks or _times(profile.times) != profile.times:
            return False
        packages: dict[str, list[str]] = {}
        for library in (each for each in profile.libraries if each not in sys.modules):
            packages.setdefault(_package(library), []).append(library)
        profile.libraries.clear()
        while packages and (unsafe := _first_unsafe(packages, self._own, scratch)):
            del packages[unsafe]
        for names in packages.values():
            _import(names)
        gc.freeze()  # or each fork's collector would touch, and so copy, all of this
        return not any(package in sys.modules for package in profile.own)

    def _become(
        self, request: dict[str, Any], status: socket.socket, descriptors: list[int], report: int | None
    ) -> dict[str, Any]:
        """Leave a fork as a new process would be. If it is to make a Profile, it becomes one."""
        try:
            os.setsid()
            signal.set_wakeup_fd(-1)
            for number in (signal.SIGCHLD, signal.SIGTERM):
                signal.signal(number, signal.SIG_DFL)
            status.sendall(f"{PID}{os.getpid()}\n".encode())
            for each in (status, self._control, self._woken, self._wake):
                each.close()
            for job in self._jobs.values():
                job.close()
            output, *inherited = descriptors
            request["inherited"] = inherited
            os.dup2(output, 1)
            os.dup2(output, 2)
            os.close(output)
            for name, index in request.pop("variables").items():
                os.environ[name] = str(inherited[index])
            if report is not None:
                os.set_inheritable(report, True)
                command = [sys.executable, *request["options"], sys.argv[0], str(report), request["name"]]
                os.execv(sys.executable, [*command, *request["arguments"]])
        except BaseException as error:
            print(f"could not be started: {error}", file=sys.stderr, flush=True)
            os._exit(126)
        if generator := sys.modules.get("numpy.random"):  # `random` does this by itself
            generator.seed()
        return request

    def _reap(self) -> None:
        while self._jobs and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if not (job := self._jobs.pop(ended[0], None)):
                continue
            # What a program that succeeds has left running in the background is meant to go on.
            if code := os.waitstatus_to_exitcode(ended[1]):
                with contextlib.suppress(OSError):
                    os.killpg(ended[0], signal.SIGKILL)
            elif job.report is not None:
                with contextlib.suppress(ValueError):  # it has ended by os._exit
                    profile = Profile(*json.loads(os.pread(job.report, os.fstat(job.report).st_size, 0)))
                    self._profiles[job.name] = profile
                    self._own.update(profile.own)
            with contextlib.suppress(OSError):
                job.status.sendall(f"{code}\n".encode())
            job.close()


def _kill(pid: int) -> None:
    for kill in (os.kill, os.killpg):  # a new fork has no group yet
        with contextlib.suppress(OSError):
            kill(pid, signal.SIGKILL)


class QuickExit:
    """Ends a fork that has succeeded without taking its libraries apart, which costs more than a short job.

    It comes after the job's threads and exit handlers. A job with a file still open gets the usual ending.
    """

    def __init__(self) -> None:
        self.succeeded = False
        self._files: set[tuple[int, int]] = set()
        self._modules = 0
        atexit.register(self._exit)  # before any library's, so it is called last

    def begin(self, inherited: list[int]) -> None:
        self._files = _files_of([0, 1, 2, *inherited])
        self._modules = len(sys.modules)

    def _exit(self) -> None:
        if self.succeeded and _files_of(map(int, os.listdir("/proc/self/fd"))) <= self._files:
            sys.stdout.flush()
            sys.stderr.flush()
            while len(sys.modules) > self._modules:  # the job's own objects are finalised as usual
                sys.modules.popitem()
            gc.collect()
            os._exit(0)


def _files_of(descriptors: Iterable[int]) -> set[tuple[int, int]]:
    """What they are open on, since a number is used again."""
    found = set()
    for number in descriptors:
        with contextlib.suppress(OSError):  # that of a listing of them
            file = os.fstat(number)
            found.add((file.st_dev, file.st_ino))
    return found


def main() -> None:
    """The arguments are the control socket; or for a first job its report, its name and those after `-m`."""
    if not getattr(sys.flags, "safe_path", False):
        sys.path[0] = os.getcwd()  # as with -m
    descriptor = int(sys.argv[1])
    if sys.argv[2:]:
        Profiler(descriptor, {"name": sys.argv[2], "arguments": sys.argv[3:]})
        _run(sys.argv[3:])
        return
    ending = QuickExit()
    if request := Server(socket.socket(fileno=descriptor)).serve():
        ending.begin(request["inherited"])
        _run(request["arguments"])
        ending.succeeded = True


def _run(arguments: list[str]) -> None:
    sys.argv = arguments
    if arguments[0] == _PLUGIN_HOST and _PLUGIN_HOST in sys.modules:
        sys.modules[_PLUGIN_HOST].main()
    else:
        runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()

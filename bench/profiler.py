"""Sample a subject with py-spy while it is being timed."""

import collections
import contextlib
import re
import signal
import sysconfig

from tests.servers.base import program
from tests.support.process import Process


@contextlib.contextmanager
def profile(path, subject):
    """Write folded stacks, which flame graph viewers read, and print the functions that were sampled most."""
    command = [program("py-spy", sysconfig.get_path("scripts")), "record", "--pid", subject.processes[0].pid]
    command += [
        "--subprocesses",
        "--threads",
        "--nonblocking",
        "--rate=200",
        "--format=raw",
        "--output",
        path,
    ]
    log = path.with_suffix(".log")
    log.unlink(missing_ok=True)
    with Process(command, log, None) as spy:
        spy.wait_for_log("Sampling process")
        yield
        spy.signal(signal.SIGINT)
        spy.wait()
    _print_busiest(path)


def _print_busiest(path):
    own, within = collections.Counter(), collections.Counter()
    for line in path.read_text().splitlines():
        stack, _, count = line.rpartition(" ")
        frames = re.sub(r":\d+\)", ")", stack).split(";")
        own[frames[-1]] += int(count)
        within.update(dict.fromkeys(frames, int(count)))
    print(f"  own  with calls  ({own.total()} samples in {path})")
    for frame, count in own.most_common(25):
        print(f"{count / own.total():5.1%}  {within[frame] / own.total():10.1%}  {frame}")

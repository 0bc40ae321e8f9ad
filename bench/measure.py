"""Run one subject on one workload, and take its figures."""

import contextlib
import os
import statistics
import subprocess
import time

from bench.copiers import COPIERS
from bench.outcomes import Landed, Republished, Wrong
from bench.subjects import SUBJECTS
from tests.servers.base import PROJECT, program
from tests.support.feed import missing

SR3_BATCH = 100  # it takes a batch of messages, then fetches them: part of one would skew its rate
SR3_LONGEST_SLEEP = 5


@contextlib.contextmanager
def warmed_up(stage, name, home):
    """A subject that has started, subscribed and done a file, with its broker and its outcome."""
    with contextlib.ExitStack() as stack:
        broker = stack.enter_context(stage.broker())
        outcome = Landed(home / "data") if stage.workload.download else Republished(broker.vhost, stack)
        subject = SUBJECTS[name](stage, broker, home, stack)
        for process in subject.processes:
            stack.enter_context(process)
        subject.eventually(lambda: broker.subscribers() >= subject.subscriptions)
        files = stage.feed.write_many(max(1, subject.subscriptions), folder="warm-up")
        outcome.expect(files)
        broker.announce(files)
        subject.eventually(lambda: outcome.progress() == len(files))
        yield subject, broker, outcome


def rate(stage, name, home, *, seconds, profiler):
    """Messages a second, from a full queue.

    To leave out start-up, a warm subject is frozen while its queue is filled, and the clock starts when it
    is thawed. One that is not finished after `seconds` is judged on the whole batches that it has done.
    """
    files = stage.accepted
    batch = max(1, SR3_BATCH // stage.workload.accept_one_in)
    with warmed_up(stage, name, home) as (subject, broker, outcome):
        _fill_queue(subject, broker, stage.files)
        outcome.expect(files)
        with profiler(subject):
            cpu_before, start = subject.cpu_seconds(), time.time()
            subject.thaw()
            subject.eventually(
                lambda: (
                    (done := outcome.progress()) >= len(files)
                    or (done >= batch and time.time() > start + seconds)
                )
            )
            subject.freeze()
        times = outcome.verified_times()
        counted = len(times) if len(times) == len(files) else len(times) // batch * batch
        one_in = stage.workload.accept_one_in
        return {
            "per_second": counted * one_in / (times[counted - 1] - start),
            "messages": counted * one_in,
            "cpu_us_each": 1e6 * (subject.cpu_seconds() - cpu_before) / (len(times) * one_in),
            "peak_mb": subject.peak_bytes() / 1e6,
        }


def _fill_queue(subject, broker, files):
    subject.freeze()
    # An idle sr3 sleeps for up to as long as it has been idle. That sleep must be over before it is timed.
    age = time.time() - subject.family()[0].create_time()
    awake = time.time() + min(age, SR3_LONGEST_SLEEP)
    broker.announce(files)
    os.sync()  # so that a subject's syncs do not wait for the benchmark's own writes
    time.sleep(max(0, awake - time.time()))


def copy(stage, name, home):
    """Files a second for a command that copies them all, from its start to its end."""
    files, target = stage.files, stage.target()
    command = [program("time"), "--format=%U %S %M", "--output=usage", *COPIERS[name](stage, home, target)]
    env = {"HOME": str(home), "PATH": os.environ["PATH"], "PYTHONPATH": str(PROJECT)}
    os.sync()
    start = time.monotonic()
    ended = subprocess.run(list(map(str, command)), cwd=home, env=env, capture_output=True, timeout=600)
    seconds = time.monotonic() - start
    if ended.returncode:
        raise Wrong(f"{name} failed: {ended.stderr[-2000:].decode(errors='replace')}")
    if wrong := target.missing(files) if target else missing(files, home / "data"):
        raise Wrong(f"{len(wrong)} files differ from the origin's, such as {wrong[0]}")
    user, system, kilobytes = map(float, (home / "usage").read_text().split())
    return {
        "per_second": len(files) / seconds,
        "messages": len(files),
        "cpu_us_each": 1e6 * (user + system) / len(files),
        "peak_mb": kilobytes * 1024 / 1e6,
    }


def latency(stage, name, home, *, idle, profiler):
    """The time from announcing one file to having it, each time after `idle` seconds of nothing."""
    files, delays, idle_cpu = stage.files, [], 0
    with warmed_up(stage, name, home) as (subject, broker, outcome), profiler(subject):
        for file in files:
            outcome.expect([file])
            cpu_before = subject.cpu_seconds()
            time.sleep(idle)
            idle_cpu += subject.cpu_seconds() - cpu_before
            start = broker.announce_at_once(file)
            subject.eventually(outcome.progress)
            delays.append(outcome.verified_times()[0] - start)
        return {
            "median_ms": 1000 * statistics.median(delays),
            "messages": len(files),
            "idle_cpu_percent": 100 * idle_cpu / (idle * len(files)),
            "peak_mb": subject.peak_bytes() / 1e6,
        }

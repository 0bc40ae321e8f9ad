"""Run pump and its peers in turn on the same messages and servers, and verify what each delivered."""

import argparse
import contextlib
import functools
import logging
import sys
import tempfile
import time
import traceback
from pathlib import Path

from bench import journal, measure, report
from bench.profiler import profile
from bench.stage import SCRATCH, Servers, Stage
from bench.subjects import SUBJECTS
from bench.workloads import WORKLOADS


def parse_arguments():
    listing = (f"  {name:14} {load.title} ({', '.join(load.subjects)})" for name, load in WORKLOADS.items())
    parser = argparse.ArgumentParser(
        "python -m bench",
        description=__doc__,
        epilog="\n".join(["workloads, and their subjects:", *listing]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    subjects = sorted({subject for workload in WORKLOADS.values() for subject in workload.subjects})
    add = parser.add_argument
    add("workloads", nargs="*", metavar="WORKLOAD", help="default: all")
    add("--subjects", nargs="+", choices=subjects, default=subjects, metavar="NAME", help="default: all")
    add("--runs", type=int, default=1, help="give the median of this many runs (1)")
    add("--seconds", type=float, default=10, help="stop a slow subject after this long and a batch (10)")
    add("--idle", type=float, default=5, help="seconds of idling before each latency sample (5)")
    add("--scale", type=float, default=1, help="multiply the numbers of messages and waiting items (1)")
    add("--profile", action="store_true", help="sample each subject with py-spy, which slows it")
    add("--output", type=Path, default=SCRATCH, help="where performance.json, .md, .svg go (build/bench)")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"no workload is named {unknown.pop()}: choose from {', '.join(WORKLOADS)}")
    if min(arguments.runs, arguments.seconds, arguments.idle, arguments.scale) <= 0:
        parser.error("--runs, --seconds, --idle and --scale must be above 0")
    return arguments


def run_once(stage, name, subject, arguments):
    stacks = SCRATCH / f"{name}-{subject}.folded"
    profiler = functools.partial(profile, stacks) if arguments.profile else contextlib.nullcontext
    with contextlib.ExitStack() as stack:
        # Creating files can be slow just after many were deleted, so small ones stay to the end.
        keeper = stack if stage.workload.size > 2**20 else stage.servers
        home = keeper.enter_context(tempfile.TemporaryDirectory(dir=SCRATCH))
        match stage.workload.measure:
            case "rate" if subject not in SUBJECTS or stage.workload.origin == "tree":
                return measure.copy(stage, subject, Path(home))
            case "rate":
                return measure.rate(stage, subject, Path(home), seconds=arguments.seconds, profiler=profiler)
            case "latency":
                return measure.latency(stage, subject, Path(home), idle=arguments.idle, profiler=profiler)
            case "journal":
                return journal.ceiling(stage, subject, Path(home))


def run_workload(name, servers, arguments, failures):
    """Subjects take turns within each round, so that a slow spell of the machine falls on all of them."""
    workload = WORKLOADS[name].scaled(arguments.scale)
    subjects = [subject for subject in workload.subjects if subject in arguments.subjects]
    runs = {}
    with Stage(workload, servers) as stage:
        for subject in subjects * arguments.runs:
            try:
                figures = run_once(stage, name, subject, arguments)
            except Exception:  # the other figures took minutes, and are still worth having
                traceback.print_exc()
                failures.append(f"{subject} on {name}")
                continue
            runs.setdefault(subject, []).append(figures)
            shown = (f"{figure}={report.number(value)}" for figure, value in figures.items())
            print(f"{name}, {subject}:", *shown, file=sys.stderr)
    return report.Result(name, workload.title, runs)


def save(results, directory):
    command = " ".join(["python -m bench", *sys.argv[1:]])
    conditions = {"command": command, "machine": report.machine(SCRATCH)}
    (directory / "performance.json").write_text(report.as_json(results, conditions))
    (directory / "performance.svg").write_text(report.chart(results))
    (directory / "performance.md").write_text(report.table(results) + "\n")


def main():
    arguments = parse_arguments()
    for directory in (SCRATCH, arguments.output):
        directory.mkdir(parents=True, exist_ok=True)
    logging.getLogger("paho").setLevel(logging.CRITICAL)  # it reports its own orderly close as an error
    results, failures = [], []
    with Servers() as servers:
        for name in arguments.workloads or WORKLOADS:
            began = time.monotonic()
            if (result := run_workload(name, servers, arguments, failures)).runs:
                results.append(result)
                save(results, arguments.output)  # now, so that a run that is cut short keeps them
                print(f"{name} took {time.monotonic() - began:.0f} s", file=sys.stderr)
    if results:
        print(report.table(results), end="\n\n")
        print(", ".join(f"{name}: {value}" for name, value in report.machine(SCRATCH).items()))
    if failures:
        sys.exit(f"Failed: {', '.join(failures)}")
    if not results:
        sys.exit("None of these subjects takes part in these workloads: see --help")


if __name__ == "__main__":
    main()

"""The figures as a Markdown table, as JSON and as a chart."""

import json
import os
import platform
import statistics
from html import escape
from pathlib import Path
from typing import NamedTuple

import psutil

COLUMNS = {
    "per_second": "Messages/s",
    "times": "Times the first",
    "median_ms": "Median ms",
    "idle_cpu_percent": "Idle CPU %",
    "cpu_us_each": "CPU µs each",
    "peak_mb": "Peak MB",
    "messages": "Messages",
}


class Result(NamedTuple):
    """One workload: for each subject, the figures of each run."""

    name: str
    title: str
    runs: dict[str, list[dict[str, float]]]

    def medians(self):
        medians = {
            subject: {figure: statistics.median(run[figure] for run in runs) for figure in runs[0]}
            for subject, runs in self.runs.items()
        }
        first = next(iter(medians.values()))
        if len(medians) > 1 and "per_second" in first:
            for figures in medians.values():
                figures["times"] = figures["per_second"] / first["per_second"]
        return medians


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def table(results):
    figures = [(result.title, *subject) for result in results for subject in result.medians().items()]
    columns = [column for column in COLUMNS if any(column in row for _, _, row in figures)]
    rows = [["Workload", "Subject", *(COLUMNS[column] for column in columns)]]
    for title, subject, row in figures:
        rows.append([title, subject, *(number(row[column]) if column in row else "" for column in columns)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


def machine(directory):
    """What the figures depend on, the file system that was written to included."""
    mounts = [
        mount for mount in psutil.disk_partitions(all=True) if directory.is_relative_to(mount.mountpoint)
    ]
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return {
        "processor": next(names, platform.machine()),
        "cores": len(os.sched_getaffinity(0)),
        "memory_gb": round(psutil.virtual_memory().total / 1e9),
        "file_system": max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype,
        "python": platform.python_version(),
    }


def as_json(results, conditions):
    workloads = {
        result.name: {"title": result.title, "medians": result.medians(), "runs": result.runs}
        for result in results
    }
    return json.dumps({**conditions, "workloads": workloads}, indent=1) + "\n"


def chart(results):
    """A group of bars for each workload that compares rates. Each group has a scale of its own."""
    shapes, y = [], 8
    for result in results:
        rows = {subject: row for subject, row in result.medians().items() if "times" in row}
        if rows:
            shapes.append(f'<text x="12" y="{y + 18}" font-weight="bold">{escape(result.title)}</text>')
            fastest = max(row["per_second"] for row in rows.values())
            for place, (subject, row) in enumerate(rows.items()):
                shapes += _bar(y + 26 + 20 * place, subject, row, 460 * row["per_second"] / fastest)
            y += 34 + 20 * len(rows)
    size = f'width="720" height="{y + 4}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">',
            "<title>Messages a second, by workload</title>",
            f'<rect {size} fill="white"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def _bar(y, subject, row, width):
    colour = "#1769aa" if subject.startswith(("pump", "sqlite", "postgresql")) else "#a0a7b0"
    ratio = "" if row["times"] == 1 else f" ({row['times']:.1f} times)"
    return [
        f'<text x="92" y="{y + 12}" text-anchor="end">{subject}</text>',
        f'<rect x="100" y="{y}" width="{width:.1f}" height="16" fill="{colour}"/>',
        f'<text x="{106 + width:.1f}" y="{y + 12}">{number(row["per_second"])}/s{ratio}</text>',
    ]

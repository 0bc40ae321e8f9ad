"""How fast jobs start: a trivial command and a plugin, beside `xargs -P4` on the same number of calls."""

import asyncio
import compileall
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import uvloop

from pump import Event, Kind, Pump, Settings
from pump.service.commands.workflow import start_task
from pump.service.control import run_command

PLUGIN = """
{imports}
class Nothing:
    def process(self, *arguments):
        return 0
"""
LIBRARIES = "import aiohttp, asyncssh"  # for want of a science library among pump's own
ROWS = [  # the workload, its jobs, the task's program, the plugin's imports, and the peer's program
    ("command", 2000, 'command = ["true", "{each}"]', "", ["true"]),
    ("plugin", 400, 'plugin = "nothing:Nothing"', "", [sys.executable, "-c", "pass"]),
    ("plugin with libraries", 40, 'plugin = "nothing:Nothing"', LIBRARIES, [sys.executable, "-c", LIBRARIES]),
]


def cpu(who: int) -> float:
    usage = resource.getrusage(who)
    return usage.ru_utime + usage.ru_stime


def time_xargs(count: int, program: list[str]) -> float:
    began = time.perf_counter()
    subprocess.run(["xargs", "-P4", "-n1", *program], input=b"1\n" * count, check=True)
    return time.perf_counter() - began


async def time_pump(folder: Path, count: int, program: str, imports: str) -> tuple[float, float]:
    """Seconds by the clock and of pump's own CPU, from the start of the task to the end of its last job."""
    (folder / "plugins").mkdir()
    (folder / "plugins/nothing.py").write_text(PLUGIN.format(imports=imports))
    compileall.compile_dir(folder / "plugins", quiet=1)  # as a first job does, unless that is switched off
    (folder / "settings.toml").write_text(f'[[task]]\nname = "a"\n{program}\nfor_each = "1..{count}"\n')
    settings, done, ended = Settings.load(folder / "settings.toml"), set(), asyncio.Event()

    def listen(event: Event) -> None:
        if event.kind is Kind.JOB_DONE:
            done.add(event.subject)
        if len(done) == count or event.kind is Kind.JOB_RETRY:
            ended.set()

    async with Pump(settings) as pump:
        with pump.events.listening(listen):
            began, used = time.perf_counter(), cpu(resource.RUSAGE_SELF)
            key = {"date": "20250131"}
            await run_command(settings, start_task, name="a", key=key, files=[], alone=False, again=False)
            await ended.wait()
            spent = time.perf_counter() - began, cpu(resource.RUSAGE_SELF) - used
    if len(done) != count:
        sys.exit(f"only {len(done)} of {count} jobs succeeded")
    return spent


def main() -> None:
    print(f"{'jobs':22}{'count':>6}{'pump /s':>9}{'xargs /s':>10}{'ratio':>7}{'CPU of pump':>13}")
    for name, count, program, imports, peer in ROWS:
        if name in sys.argv or not sys.argv[1:]:
            theirs = time_xargs(count, peer)
            with tempfile.TemporaryDirectory() as folder:
                ours, used = uvloop.run(time_pump(Path(folder), count, program, imports))
            rates = f"{count / ours:9.0f}{count / theirs:10.0f}{theirs / ours:7.2f}"
            print(f"{name:22}{count:6}{rates}{used / count * 1000:10.2f} ms")


if __name__ == "__main__":
    main()

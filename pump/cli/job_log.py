"""What `pump task log` prints: the output of a task's jobs, of running ones too."""

import asyncio
import contextlib
import os
from typing import BinaryIO

import click

from pump.config.endpoint import hide_secrets
from pump.config.settings import Settings
from pump.config.triggers import Key
from pump.errors import PumpError, printable
from pump.journal.workflow.job_admin import JobView
from pump.service.commands.runs import find_jobs, last_jobs
from pump.service.control import is_running, run_command
from pump.service.stand_in.waiter import Waiter
from pump.workflow.job_output import open_output

POLL = 0.2


class JobLog:
    """One job's output, of which each line is printed once."""

    def __init__(self, settings: Settings, prefix: str) -> None:
        self._settings = settings
        self._prefix = prefix
        self._file: BinaryIO | None = None  # it stays readable when its job has ended and deleted it
        self._unended = b""
        self._attempts = 0  # those whose output has been printed

    def catch_up(self, job: JobView, *, last: bool) -> None:
        ended = job.attempts + (job.state == "done")
        if self._file:
            gone = not os.fstat(self._file.fileno()).st_nlink
            self._read(self._file, whole=gone or last)
            if not gone:
                return
            self.close()
            self._attempts += 1
        if job.state == "running" and (file := open_output(self._settings, job.id)):
            self._file, self._attempts = file, ended
            self._read(file, whole=last)
        elif ended > self._attempts:
            self._attempts = ended
            self._print(job.output)

    def _read(self, file: BinaryIO, *, whole: bool) -> None:
        if os.fstat(file.fileno()).st_size < file.tell():  # it has begun anew
            file.seek(0)
        data = self._unended + file.read()
        end = len(data) if whole else max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        self._unended = data[end:]
        self._print(hide_secrets(data[:end].decode(errors="replace")))

    def _print(self, text: str) -> None:
        for line in text.splitlines():
            click.echo(f"{self._prefix}{printable(line.expandtabs())}")

    def close(self) -> None:
        if self._file:
            self._file.close()
            self._file = None


async def show(settings: Settings, name: str, key: Key, *, follow: bool) -> None:
    """With `follow`, return when the jobs of the last run have ended."""
    if not (jobs := await run_command(settings, last_jobs, name=name, key=key)):
        raise PumpError(f'task "{name}" has no job{" for this key" if key else ""}: see `pump runs`')
    waiter = Waiter(settings, has_seen_service=True) if follow and await is_running(settings.state) else None
    logs = {job.id: JobLog(settings, printable(f"{job.subject}: ") * (len(jobs) > 1)) for job in jobs}
    with contextlib.ExitStack() as stack:
        for log in logs.values():
            stack.callback(log.close)
        while True:
            going = [job.id for job in jobs if follow and job.state in ("waiting", "running")]
            for job in jobs:
                logs[job.id].catch_up(job, last=job.id not in going)
            if not going:
                return
            await asyncio.sleep(POLL)
            jobs = await (
                waiter.read(find_jobs, ids=going) if waiter else run_command(settings, find_jobs, ids=going)
            )

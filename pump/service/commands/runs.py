"""Seeing and steering the runs of tasks and sets, by key."""

import msgspec

from pump.background import in_thread
from pump.config.endpoint import hide_secrets
from pump.config.triggers import Key, agree
from pump.config.types import suggest
from pump.errors import PumpError, SettingsError
from pump.journal.database import Transaction
from pump.journal.workflow import deadlines, runs
from pump.journal.workflow.deadlines import Deadline
from pump.journal.workflow.job_admin import JobAdmin, JobView
from pump.service.commands.workflow import graph_of, wake
from pump.service.control import CommandContext, action, command
from pump.workflow import overview
from pump.workflow.detached.sweeping import sweep
from pump.workflow.job_output import read_lines
from pump.workflow.overview import StepView
from pump.workflow.steering import Steering, Target


class Runs(msgspec.Struct, frozen=True):
    """The sets and tasks of one key or of the latest dates, each after those that it waits for."""

    steps: list[StepView]
    dates: list[str]  # all that the journal has runs of, the earliest first


@command
async def list_runs(context: CommandContext, *, key: Key, days: int = 1) -> Runs:
    """If the key has no date, those of the latest `days` dates."""
    chain, names = graph_of(context), context.settings.in_order
    known = {field for fields in chain.keys.values() for field in fields}
    for field in sorted(key.keys() - known):
        raise SettingsError(f'no task or set has the key field "{field}"{suggest(field, known)}')

    def work(transaction: Transaction) -> Runs:
        dates = overview.latest_dates(transaction, chain, {f: v for f, v in key.items() if f != "date"})
        keys = [key] if "date" in key or not dates else [{"date": date} | key for date in dates[-days:]]
        dated = [name for name in names if "date" in chain.keys[name]]
        steps = [step for each in keys for step in overview.steps(transaction, chain, each, dated)]
        others = [name for name in names if name not in dated and (not key or key.keys() & chain.keys[name])]
        steps += overview.steps(transaction, chain, key, others)
        return Runs(overview.summed_up(chain, key, steps), dates)

    return await context.journal.database.read(work)


@command
async def list_late(context: CommandContext) -> list[Deadline]:
    """The runs that have missed their deadline, and have not succeeded since."""
    timed = [task.name for task in context.settings.task if task.active and task.deadline]
    return await context.journal.database.read(lambda t: deadlines.find(t, "late", timed)) if timed else []


@action
async def skip_task(context: CommandContext, *, name: str, key: Key, message: str | None = None) -> int:
    """Count a task or set as done for a key. Return the root of the chain that follows."""
    target = Steering(chain := graph_of(context), name, key)
    root = await chain.commit(lambda transaction: target.skip(transaction, message))
    wake(context)
    return root


@action
async def rerun_task(context: CommandContext, *, name: str, key: Key) -> int:
    """Run a task again, and all that follows it or a set. Return the root of that chain."""
    target = Steering(chain := graph_of(context), name, key)
    root = await chain.commit(target.rerun)
    wake(context)
    return root


@action
async def cancel_task(context: CommandContext, *, name: str, key: Key) -> int:
    """Stop a task's jobs for a key, or close a set. Return how many there were."""
    target = Steering(chain := graph_of(context), name, key)
    if not (count := await chain.commit(target.cancel)):
        raise PumpError(f"{target} has nothing unfinished")
    wake(context)
    if not context.runtime:  # a running pump ends its detached processes itself
        await sweep(chain)
    return count


@action
async def pause_tasks(context: CommandContext, *, names: list[str], paused: bool) -> list[str]:
    """Return the tasks for which that is a change. With no names, all are meant."""
    tasks = [context.settings.find_task(name).name for name in names] or list(context.settings.tasks)
    changed = await graph_of(context).commit(lambda transaction: runs.set_paused(transaction, tasks, paused))
    wake(context)
    return changed


@command
async def paused_tasks(context: CommandContext) -> list[str]:
    return sorted(await context.journal.database.read(runs.paused) & context.settings.tasks.keys())


class JobOutput(msgspec.Struct, frozen=True):
    """Some of what a job has printed. It may be anything."""

    text: str  # of a running job, the lines after the offset that was given; else the last 16 KiB
    offset: int  # to ask with next
    state: str
    task: str


@command
async def job_output(context: CommandContext, *, job: int, offset: int = 0) -> JobOutput:
    if not (found := await find_jobs(context, ids=[job])):
        raise PumpError(f"there is no job {job}")
    [view] = found
    if view.state != "running":
        return JobOutput(view.output, 0, view.state, view.task)
    data, offset = await in_thread(read_lines, context.settings, job, offset)
    return JobOutput(hide_secrets(data.decode(errors="replace")), offset, view.state, view.task)


@command
async def find_jobs(context: CommandContext, *, ids: list[int]) -> list[JobView]:
    return await JobAdmin(context.journal.database).with_ids(ids)


@command
async def last_jobs(context: CommandContext, *, name: str, key: Key) -> list[JobView]:
    """Those of the last run that agrees with the key, which may be a part of one."""
    target = Target(context.settings, context.settings.find_task(name).name, key)
    found = await context.journal.database.read(lambda t: runs.latest(t, name, target.key))
    ids = [row.id for rows in found[-1:] for row in rows if agree(target.each, row.order.each)]
    return await find_jobs(context, ids=ids)

"""Seeing and steering the runs of tasks and sets, by key."""

import msgspec

from pump.config.triggers import Key
from pump.config.types import suggest
from pump.errors import PumpError, SettingsError
from pump.journal.database import Transaction
from pump.journal.workflow import deadlines, runs
from pump.journal.workflow.deadlines import Deadline
from pump.service.commands.workflow import graph_of, wake
from pump.service.control import CommandContext, action, command
from pump.workflow import overview
from pump.workflow.overview import StepView
from pump.workflow.steering import Steering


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
        return Runs(steps + overview.steps(transaction, chain, key, others), dates)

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

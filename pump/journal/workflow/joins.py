"""Which outcomes still wait at a join. The task has no job yet, but will need what has led to them."""

from collections.abc import Collection, Iterator

from pump.config.settings import Settings
from pump.config.tasks import Task
from pump.config.triggers import Key, comparable, describe
from pump.journal.database import Transaction
from pump.journal.workflow import jobs, outcomes


def waiting(
    transaction: Transaction, settings: Settings, task: Task, sources: Collection[str]
) -> Iterator[Key]:
    """The keys of the outcomes of these tasks and sets that may yet start a task.

    One that lacks a field of the task's key serves any number of runs, so it waits until it is pruned.
    """
    if len(task.all_of) + bool(task.any_of) < 2:
        return
    fields = [
        f for f in settings.keys(settings.flow)[task.name] if not (task.separate and f in task.for_each)
    ]

    def named(key: Key) -> str:
        return describe(comparable({field: key.get(field, "") for field in fields}))

    # Runs and outcomes take their numbers from one sequence.
    runs = sorted((job.run, named(job.order.key)) for job in jobs.select(transaction, "task = ?", task.name))
    latest = {key: run for run, key in runs}
    for source, name in task.inputs:
        for outcome, serial in outcomes.every(transaction, source) if source in sources else ():
            if (
                outcome.name == name
                and task.admits(outcome.key)
                and latest.get(named(outcome.key), 0) < serial
            ):
                yield outcome.key

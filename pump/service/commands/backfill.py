"""The steps of a backfill: beginning one time or key, and asking how far it has come."""

import time

import msgspec

from pump.config.sets import FileSet
from pump.config.triggers import Key, agree, describe
from pump.errors import PumpError
from pump.events import Kind
from pump.journal.database import ROWS_PER_STATEMENT, Transaction
from pump.journal.items.admin import Selection
from pump.journal.workflow import deadlines, runs, sets
from pump.journal.workflow.jobs import JobState
from pump.routing.origins import Trust
from pump.service.commands.workflow import graph_of, wake
from pump.service.control import CommandContext, action, command
from pump.sources.schedules import backfill
from pump.workflow import overview, set_tracker
from pump.workflow.steering import Steering

ATTEMPTS = 3  # of a file that a backfill waits for; pump goes on trying it


class Admitted(msgspec.Struct, frozen=True):
    """What has become of the files of one scheduled time."""

    items: list[int]
    had: int  # those that had come before
    refused: list[str]  # each with the reason


class BackfillProgress(msgspec.Struct, frozen=True):
    """How far one time or key has come."""

    busy: bool
    failures: list[str] = []


@action
async def backfill_files(context: CommandContext, *, flow: str, at: float) -> Admitted:
    """Have the running pump fetch the files that a flow's schedules have for this time."""
    pipeline = context.running.pipelines[context.settings.find_flow(flow).name]
    files = [file for _, some in backfill(pipeline.flow, at, at + 1) for file in some]
    verdicts = []
    for start in range(0, len(files), ROWS_PER_STATEMENT):
        verdicts += await pipeline.admit(files[start : start + ROWS_PER_STATEMENT], Trust.OWN, "backfill")
    return Admitted(
        [each.item for each in verdicts if each.item],
        sum(each.kind in (Kind.DUPLICATE, Kind.STALE) for each in verdicts),
        [f"{each.subject}: {each.detail}" for each in verdicts if each.kind is Kind.REFUSED],
    )


@command
async def files_progress(context: CommandContext, *, items: list[int]) -> BackfillProgress:
    failures = []
    for start in range(0, len(items), ROWS_PER_STATEMENT):
        some = Selection(ids=tuple(items[start : start + ROWS_PER_STATEMENT]))
        for item in await context.journal.admin.find(some, ROWS_PER_STATEMENT):
            if item.state != "dead" and item.attempts < ATTEMPTS:
                return BackfillProgress(busy=True)
            failures.append(f"{item.url}: {item.error}")
    return BackfillProgress(False, failures)


@action
async def backfill_key(context: CommandContext, *, name: str, key: Key, again: bool) -> bool:
    """Start a task or fill a set for a key. Return False if that was done already."""
    target = Steering(chain := graph_of(context), name, key)

    def work(transaction: Transaction) -> bool:
        for deadline in chain.deadlines_after(name, target.key):
            if deadline.due < time.time():  # whoever makes up for a day knows that it is late
                deadlines.add(transaction, deadline, "closed")
        steps = overview.steps(transaction, chain, target.key, [name])
        done = all(step.state in ("done", "skipped", "complete", "not needed") for step in steps)
        if isinstance(target.spec, FileSet) and not done:
            return set_tracker.backfill(transaction, target.spec, target.key, time.time())
        if (again or not done) and not any(step.state in overview.UNDER_WAY for step in steps):
            target.rerun(transaction)
        return again or not done

    started = await chain.commit(work)
    wake(context)
    return started


@command
async def key_progress(context: CommandContext, *, name: str, key: Key) -> BackfillProgress:
    """Of a task or set, and of all that follows it."""
    chain, names = graph_of(context), [name, *context.settings.downstream(name)]
    if (spec := context.settings.sets.get(name)) and (lacking := await _set_progress(context, spec, key)):
        return lacking

    def work(transaction: Transaction) -> BackfillProgress:
        if any(runs.jobs_of(transaction, each, key, [JobState.OPEN]) for each in names):
            return BackfillProgress(busy=True)
        steps = overview.steps(transaction, chain, key, names)
        failed = (step for step in steps if step.state in ("failed", "cancelled"))
        return BackfillProgress(False, [f"{s.name} {describe(s.key)}: {s.detail or s.state}" for s in failed])

    return await context.journal.database.read(work)


async def _set_progress(context: CommandContext, spec: FileSet, key: Key) -> BackfillProgress | None:
    """None once it is complete. In this order, a member that moves on meanwhile is seen at its next place."""
    database = context.journal.database

    def look(transaction: Transaction) -> tuple[sets.SetInstance, list[str]]:
        for instance in sets.agreeing(transaction, spec.name, key):
            return instance, [] if instance.state == "complete" else sets.missing(transaction, spec, instance)
        raise PumpError(f"{spec.name} {describe(key)} has been cancelled")

    instance, lacking = await database.read(look)
    if not lacking or instance.backfill:
        return BackfillProgress(busy=True) if lacking else None
    coming = []
    async for items in sets.unfinished(database, context.settings.find_flow(spec.flow).name):
        coming += [
            item.id for item, _ in items if (found := sets.identify(spec, item)) and agree(key, found[0])
        ]
    if (files := await files_progress(context, items=coming)).busy:
        return files
    if not (lacking := (await database.read(look))[1]):
        return None
    names = " ".join(lacking[:10]) + " ..." * (len(lacking) > 10)
    return BackfillProgress(
        False, [f"{len(lacking):,} of {len(spec.required):,} members are missing: {names}", *files.failures]
    )

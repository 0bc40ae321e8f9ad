"""Applying `keep` and `keep_size` at once, or showing what they would delete."""

import contextlib

import msgspec

from pump.background import running
from pump.flow.download.disk import mount_store
from pump.flow.keep.limits import Limits
from pump.flow.keep.sweep import Decision, Fate, Sweep
from pump.fs.mounts import Mounts
from pump.monitor.history import History
from pump.service.control import CommandContext, action, command


class SweepReport(msgspec.Struct):
    """The files that were due: the first of them, and how many files and bytes met each fate."""

    counts: dict[Fate, int] = {}
    sizes: dict[Fate, int] = {}
    files: list[Decision] = []


@command
async def preview_keep(context: CommandContext, *, flows: list[Limits], limit: int) -> SweepReport:
    """The caller gives the limits, so that an edit can be tried before a running pump has it."""
    return await _sweep(context, flows, limit, dry_run=True)


@action
async def apply_keep(context: CommandContext, *, flows: list[Limits], limit: int) -> SweepReport:
    return await _sweep(context, flows, limit, dry_run=False)


async def _sweep(context: CommandContext, flows: list[Limits], limit: int, *, dry_run: bool) -> SweepReport:
    settings, journal, report = context.settings, context.journal, SweepReport()
    history = History(journal, settings)
    tell = context.runtime.context.events.emit if context.runtime else history.note

    def note(decision: Decision) -> None:
        report.counts[decision.fate] = report.counts.get(decision.fate, 0) + 1
        report.sizes[decision.fate] = report.sizes.get(decision.fate, 0) + decision.size
        if len(report.files) < limit:
            report.files.append(decision)
        if decision.fate is Fate.DELETED and not dry_run:
            tell(decision.event())

    async with running(history.keep(), "history"):
        for limits in flows:
            with contextlib.closing(Mounts(mount_store(journal, limits.flow))) as mounts:
                await mounts.load()
                await Sweep(limits, settings, journal.database, mounts, note, dry_run=dry_run).run()
    await history.flush()
    return report

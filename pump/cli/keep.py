"""`pump keep`."""

import asyncio

import click

from pump.cli.common import flow_option, json_option, print_json, print_table, settings_argument
from pump.config.quantities import format_count
from pump.config.settings import Settings
from pump.errors import PumpError, SettingsError
from pump.flow.keep.limits import Limits
from pump.flow.keep.sweep import Fate
from pump.monitor.log import timestamp
from pump.service.commands.keep import apply_keep, preview_keep
from pump.service.control import run_command


@click.command()
@settings_argument
@click.option("--dry-run", is_flag=True, help="Only show what would be deleted.")
@flow_option
@click.option("--limit", type=click.IntRange(0), default=100, show_default=True, help="List this many files.")
@json_option
def keep(settings: Settings, dry_run: bool, flow: str | None, limit: int, as_json: bool) -> None:
    """Delete the files that are due by `keep` and `keep_size`, as each housekeeping does.

    Exit 1 if one of them cannot be deleted.
    """
    flows = [
        Limits.of(each) for each in ([settings.find_flow(flow)] if flow else settings.flow) if each.has_keep
    ]
    if not flows:
        which = f'flow "{flow}" has no' if flow else "no flow has"
        raise SettingsError(f'{which} "keep" or "keep_size"')
    report = asyncio.run(
        run_command(settings, preview_keep if dry_run else apply_keep, flows=flows, limit=limit)
    )
    words = dict.fromkeys(Fate, "stays") | {
        Fate.DELETED: "would go" if dry_run else "deleted",
        Fate.FORGOTTEN: "left alone",
    }
    if as_json:
        print_json(report)
    else:
        if report.files:
            rows = [
                (f.flow, timestamp(f.arrived), f"{f.size:,}", f.path, f"{words[f.fate]}: {f.reason}")
                for f in report.files
            ]
            print_table(("flow", "arrived", "bytes", "path", "fate"), rows)
        due, deleted = sum(report.counts.values()), report.counts.get(Fate.DELETED, 0)
        size = format_count(report.sizes.get(Fate.DELETED, 0), "byte")
        verb = "Would delete" if dry_run else "Deleted"
        click.echo(f"{verb} {format_count(deleted, 'file')} ({size}) of {due:,} due.")
    if failed := report.counts.get(Fate.FAILED):
        raise PumpError(f"{format_count(failed, 'file')} cannot be deleted.")

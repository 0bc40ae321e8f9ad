"""The progress bars of `pump fetch`."""

import contextlib
from collections.abc import Callable, Iterator

from rich import progress
from rich.console import Console, Group
from rich.live import Live
from rich.table import Column

from pump.config.endpoint import redact
from pump.errors import printable
from pump.service.fetch.tally import Tally

MOST_BARS = 8


@contextlib.contextmanager
def bars(tally: Tally) -> Iterator[Callable[[Tally], None]]:
    """Show one bar for all files, and one for each of the oldest transfers. Give what redraws them."""
    name = progress.TextColumn(
        "{task.description}", markup=False, table_column=Column(no_wrap=True, width=32)
    )
    whole = progress.Progress(
        name, progress.BarColumn(20), progress.MofNCompleteColumn(), progress.TimeElapsedColumn()
    )
    each = progress.Progress(
        name, progress.BarColumn(20), progress.DownloadColumn(), progress.TransferSpeedColumn()
    )
    overall = whole.add_task("files", total=tally.total)
    shown: dict[int, progress.TaskID] = {}

    def show(tally: Tally) -> None:
        failed = f", {len(tally.failures):,} failed" if tally.failures else ""
        whole.update(
            overall,
            description=f"files ({len(tally.transfers):,} under way{failed})",
            completed=tally.fetched + tally.had + len(tally.failures),
        )
        oldest = {
            t.item: (file, t) for file, t in sorted(tally.transfers, key=lambda x: x[1].item)[:MOST_BARS]
        }
        for item in shown.keys() - oldest.keys():
            each.remove_task(shown.pop(item))
        for item, (file, transfer) in oldest.items():
            if item not in shown:
                label = printable(redact(file.url).rpartition("/")[2])
                shown[item] = each.add_task(label, total=None, completed=transfer.received)
            each.update(shown[item], completed=transfer.received, total=transfer.size)
        live.refresh()

    with Live(Group(each, whole), console=Console(stderr=True), auto_refresh=False, transient=True) as live:
        yield show

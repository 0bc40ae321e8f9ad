"""What the demo shows. It only listens to events, as any application can."""

from collections import Counter
from collections.abc import Iterable

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from rich.table import Table
from rich.text import Text

from pump import Event, Kind
from pump.events import VERDICTS
from pump.monitor.names import readable

_NOTABLE = {
    Kind.RETRY: "yellow",
    Kind.DUPLICATE: "cyan",
    Kind.DECLINED: "cyan",
    Kind.SET_COMPLETE: "green",
    Kind.JOB_DONE: "green",
    Kind.DEAD: "red",
    Kind.JOB_DEAD: "red",
}
_ENDS = (Kind.REJECTED, Kind.DUPLICATE, Kind.DECLINED, Kind.DELIVERED, Kind.DEAD, Kind.REFUSED)


class Display:
    """Prints the demo's progress from the pump's events."""

    def __init__(self, console: Console) -> None:
        self.progress = Progress(
            TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), console=console
        )
        self.counts = Counter[Kind]()
        self._console = console
        self._bars = [self.progress.add_task(name, total=0) for name in ("announced", "dealt with")]
        self._expected = 0

    def expect(self, announcements: int) -> None:
        self._expected += announcements
        for bar in self._bars:
            self.progress.update(bar, total=self._expected)

    @property
    def done(self) -> bool:
        return self._sum(_ENDS) >= self._expected and self._sum((Kind.JOB_DONE, Kind.JOB_DEAD)) > 0

    def _sum(self, kinds: Iterable[Kind]) -> int:
        return sum(self.counts[kind] for kind in kinds)

    def __call__(self, event: Event) -> None:
        self.counts[event.kind] += event.flow != "ocean"  # the bars and the summary are of the weather feed
        for bar, kinds in zip(self._bars, (VERDICTS, _ENDS), strict=True):
            self.progress.update(bar, completed=self._sum(kinds))
        if colour := _NOTABLE.get(event.kind):
            name = (
                readable(event.subject).rpartition("/")[2] if event.item else f"{event.step} {event.subject}"
            )
            detail = "" if event.kind is Kind.DUPLICATE else event.detail
            self._console.print(
                Text.assemble((f"{event.kind.replace('_', ' '):13}", colour), f"{name}  {detail}")
            )

    def summary(self, republished: int) -> Table:
        table = Table("", "Summary", box=None)
        table.columns[0].justify = "right"
        for count, meaning in (
            (self._sum(VERDICTS), "announcements received"),
            (self.counts[Kind.REJECTED], "rejected by a mask"),
            (self.counts[Kind.DUPLICATE], "dropped as a duplicate"),
            (self.counts[Kind.RETRY], "damaged on the way, and retried"),
            (self.counts[Kind.DECLINED], "declined by the hook"),
            (self.counts[Kind.DELIVERED], "files verified and delivered"),
            (republished, "republished"),
            (self.counts[Kind.SET_COMPLETE], "set complete"),
            (self.counts[Kind.JOB_DONE], "task run after it"),
            (self.counts[Kind.DEAD], "in the dead list"),
        ):
            table.add_row(str(count), meaning)
        return table

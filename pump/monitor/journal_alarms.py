"""The alarms whose notices the monitor writes to the journal itself, so that none is lost or sent twice."""

import shlex
import time
from functools import partial

from pump.config.settings import Settings
from pump.events import Event, Events, Kind
from pump.journal import cursors, outbox
from pump.journal.database import Database, Transaction
from pump.journal.items import dead_list
from pump.monitor.status import Process
from pump.notify.notifier import DEAD_LIST, NoticeWriter
from pump.workflow.attempt import step_name


class JournalAlarms:
    """Raises the alarms for stranded work and dead items, and decides which pump reports a silence."""

    def __init__(self, settings: Settings, database: Database, events: Events) -> None:
        self._notices = NoticeWriter(settings)
        self._database = database
        self._events = events

    async def claim_silence(self, alarm: Event, since: float) -> bool:
        """Return whether this pump is the first to report that a flow has been silent since then."""

        def work(transaction: Transaction) -> bool:
            if first := cursors.first_since(transaction, f"alarm {alarm.flow} quiet", since, alarm.time):
                self._notices.add(transaction, alarm)  # from now on, no pump raises it again
            return first

        return await self._database.run(work, lock=outbox.LOCK)

    async def report_stranded(self, before: Process, now: Process) -> None:
        """Raise an alarm for each flow and task whose work is newly stranded."""
        alarms = [
            Event(Kind.ALARM, name, "stranded items", advice)
            for name, advice in now.stranded_flows.items()
            if name not in before.stranded_flows
        ] + [
            Event(Kind.ALARM, subject="stranded jobs", detail=advice, step=name)
            for name, advice in now.stranded_tasks.items()
            if name not in before.stranded_tasks
        ]
        for alarm in alarms:
            self._events.emit(alarm)
            # At a start, the listener that files alarms is not there yet. Filing one twice does no harm.
            await self._database.run(partial(self._notices.add, event=alarm), lock=outbox.LOCK)

    async def report_dead(self, flow: str) -> None:
        """Raise the alarm for a dead list that has grown, in the transaction that marks its items."""
        now = time.time()

        def work(transaction: Transaction) -> Event | None:
            if not (growth := dead_list.report(transaction, flow, now)):
                return None
            detail = f"grew by {growth.items:,}; the latest is {growth.subject}: {growth.error}"
            alarm = Event(Kind.ALARM, flow, DEAD_LIST, detail)
            if not all(step.startswith(step_name("")) for step in growth.steps):  # else its job had a notice
                self._notices.add(transaction, alarm)
            return alarm

        due = await self._database.read(lambda transaction: dead_list.is_alarm_due(transaction, flow, now))
        if due and (alarm := await self._database.run(work, lock=outbox.LOCK)):
            self._events.emit(alarm)


def stranded_advice(kind: str, name: str, work: str) -> str:
    """What to tell the operator of a flow or task that has left work behind."""
    option = f"--{kind} {shlex.quote(name)}"
    return (
        f'no running pump has the {kind} "{name}", but {work} wait for it. Put it back in the settings, '
        f"hand them over with `pump retry move SETTINGS {option} --to NAME`, "
        f"or forget them with `pump retry drop SETTINGS {option} --all`"
    )

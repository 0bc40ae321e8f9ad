"""Which dead items no alarm has reported yet. The items' own rows say so, and a crash cannot lose that."""

from typing import NamedTuple

from pump.journal import cursors
from pump.journal.database import Transaction, for_all

ALARM_INTERVAL = 3600.0

_UNREPORTED = "FROM items WHERE flow = ? AND dead = 1 AND reported <> claim"


class Growth(NamedTuple):
    """The items that have died since a flow's last alarm."""

    items: int
    steps: set[str]  # at which they failed
    subject: str  # of the latest
    error: str


def is_alarm_due(transaction: Transaction, flow: str, now: float) -> bool:
    """Whether the list has grown, and the last alarm is old or all that it reported has left the list."""
    if not transaction.execute(f"SELECT 1 {_UNREPORTED} LIMIT 1", (flow,)):
        return False
    if abs(now - (cursors.position(transaction, _cursor(flow)) or 0)) > ALARM_INTERVAL:
        return True
    sql = "SELECT 1 FROM items WHERE flow = ? AND dead = 1 AND reported >= 0 LIMIT 1"
    return not transaction.execute(sql, (flow,))


def report(transaction: Transaction, flow: str, now: float) -> Growth | None:
    """Mark the flow's new dead items as reported and return them, if an alarm is due."""
    sql = f"SELECT id, step {_UNREPORTED} ORDER BY id" + transaction.skip_locked.format("items")
    if not (is_alarm_due(transaction, flow, now) and (rows := transaction.execute(sql, (flow,)))):
        return None
    for_all(transaction, "UPDATE items SET reported = claim WHERE id IN ({})", [number for number, _ in rows])
    cursors.move(transaction, _cursor(flow), now)
    [latest] = transaction.execute("SELECT subject, error FROM items WHERE id = ?", (rows[-1][0],))
    return Growth(len(rows), {step for _, step in rows}, *latest)


def _cursor(flow: str) -> str:
    return f"alarm {flow} dead list"

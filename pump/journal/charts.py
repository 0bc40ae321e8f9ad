"""The table of what each flow did over the last hour, day and week."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from pump.journal.database import Transaction, insert_all

LOCK = "charts"

Span = Literal["hour", "day", "week"]
SPANS: dict[Span, tuple[int, int]] = {  # its length, and that of one of its periods, in seconds
    "hour": (3600, 20),
    "day": (86_400, 600),
    "week": (7 * 86_400, 3600),
}


class Totals(NamedTuple):
    """What a flow did in some time."""

    received: int = 0
    delivered: int = 0
    transferred: int = 0
    lag_sum: float = 0.0


def add(transaction: Transaction, flows: Mapping[str, Totals], now: float) -> None:
    """Add to the present period of each span."""
    sums = ", ".join(f"{column} = charts.{column} + excluded.{column}" for column in Totals._fields)
    insert_all(
        transaction,
        f"INSERT INTO charts VALUES {{}} ON CONFLICT (flow, period, start) DO UPDATE SET {sums}",
        [
            (flow, period, int(now // period * period), *totals)
            for flow, totals in flows.items()
            for _, period in SPANS.values()
        ],
    )


def read(transaction: Transaction, flow: str, period: int, since: int) -> dict[int, Totals]:
    """By the period's start. One in which nothing happened is left out."""
    sql = (
        f"SELECT start, {', '.join(Totals._fields)} FROM charts WHERE flow = ? AND period = ? AND start >= ?"
    )
    return {start: Totals(*rest) for start, *rest in transaction.execute(sql, (flow, period, since))}


def prune(transaction: Transaction, now: float) -> None:
    for length, period in SPANS.values():
        transaction.execute(
            "DELETE FROM charts WHERE period = ? AND start < ?", (period, int(now) - 2 * length)
        )

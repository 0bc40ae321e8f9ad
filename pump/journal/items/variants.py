"""Which query came last to each path."""

from collections.abc import Sequence

from pump.journal.database import Transaction, for_all, insert_all
from pump.journal.expiry import prune
from pump.routing.queries import Variant


def any_in(transaction: Transaction, flow: str) -> bool:
    return bool(transaction.execute("SELECT 1 FROM variants WHERE flow = ? LIMIT 1", (flow,)))


def record(
    transaction: Transaction, flow: str, arrived: Sequence[Variant], now: float, keep_until: float
) -> list[bool]:
    """Note these files, and return for each whether the one before it at its path had another query."""
    # A file without a query is not noted until its path has had one with, but it has a version.
    with_query = [family for family, query in arrived if query]
    last = {
        key: b"" for (key,) in for_all(transaction, "SELECT key FROM versions WHERE key IN ({})", with_query)
    }
    sql = "SELECT key, query FROM variants WHERE key IN ({})"
    last |= dict(for_all(transaction, sql, [family for family, _ in arrived]))
    collisions = []
    for family, query in arrived:
        collisions.append(last.get(family, query) != query)
        if query or family in last:
            last[family] = query
    insert_all(
        transaction,
        "INSERT INTO variants (key, flow, query, keep_until) VALUES {}"
        " ON CONFLICT (key) DO UPDATE SET query = excluded.query, keep_until = excluded.keep_until",
        [(family, flow, query, keep_until) for family, query in last.items()],
    )
    prune(transaction, "variants", flow, now, len(arrived))
    return collisions

"""The one counter that numbers items, jobs and outcomes, so that an id is enough for `pump retry`."""

from pump.journal.database import Transaction


def new_ids(transaction: Transaction, count: int) -> range:
    """Take the next ids. The update locks the counter until the commit."""
    if not count:
        return range(0)
    transaction.execute("UPDATE journal SET last_item = last_item + ?", (count,))
    [(last,)] = transaction.execute("SELECT last_item FROM journal")
    transaction.last_id = last
    return range(last - count + 1, last + 1)

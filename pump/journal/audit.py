"""The table of what operators have done."""

from collections.abc import Sequence

import msgspec

from pump.journal.database import Transaction, insert_all
from pump.journal.decoding import Undecodable, decode

KEEP = 400 * 86_400 * 10**9


class AuditEntry(msgspec.Struct, frozen=True, kw_only=True):
    """One action of an operator."""

    written: int  # nanoseconds since 1970
    user: str
    via: str  # "command line" or "console"
    action: str  # the command's name
    arguments: str
    result: str
    failed: bool = False


class AuditPage(msgspec.Struct, frozen=True):
    """Some entries of the audit trail, newest first, and how many it has."""

    entries: list[AuditEntry]
    total: int


def add(transaction: Transaction, entries: Sequence[AuditEntry]) -> None:
    """Add entries, and drop the expired. It does no harm to add one again."""
    rows = [(entry.written, msgspec.msgpack.encode(entry)) for entry in entries]
    insert_all(transaction, "INSERT INTO audit (written, record) VALUES {} ON CONFLICT DO NOTHING", rows)
    transaction.execute("DELETE FROM audit WHERE written < ?", (entries[-1].written - KEEP,))


def read(transaction: Transaction, limit: int, offset: int) -> AuditPage:
    sql = "SELECT written, record FROM audit ORDER BY written DESC LIMIT ? OFFSET ?"
    [(total,)] = transaction.execute("SELECT count(*) FROM audit")
    return AuditPage([_entry(*row) for row in transaction.execute(sql, (limit, offset))], total)


def _entry(written: int, record: bytes) -> AuditEntry:
    if isinstance(entry := decode(AuditEntry, record), Undecodable):
        return AuditEntry(
            written=written, user="", via="", action="", arguments="", result=str(entry), failed=True
        )
    return entry

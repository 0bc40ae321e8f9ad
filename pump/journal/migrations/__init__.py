"""The journal's tables, as numbered migrations.

The files `NNNN_*.sql` bring a journal from the format before NNNN to format NNNN. A new journal is made by
running them all, so it has the same tables as one that was upgraded. A released file is never edited.
A file that ends in `.postgresql` in place of `.sql` is for that engine alone.
"""

import secrets
from importlib import resources

from pump.errors import PumpError
from pump.journal.database import Engine, Row, Transaction, insert_all
from pump.journal.guard import Header
from pump.routing.versions import digest

FORMAT = 2


def prepare(engine: Engine, transaction: Transaction) -> Header:
    """Create or upgrade the tables, all in this one transaction, and return the journal's header."""
    found = _header(engine).format if engine.has_tables() else 0
    if found > FORMAT:
        raise PumpError(
            f"the journal has format {found}, from a newer release of pump; this release reads format "
            f"{FORMAT}. Nothing was changed: upgrade pump"
        )
    if not found:
        _migrate(engine, transaction, found)
        sql = "INSERT INTO journal (format, id, last_item) VALUES (?, ?, 0)"
        transaction.execute(sql, (FORMAT, secrets.token_hex(4)))
    elif found < FORMAT:
        engine.begin_upgrade(found)
        _migrate(engine, transaction, found)
        transaction.execute("UPDATE journal SET format = ?", (FORMAT,))
    return _header(engine)


def _header(engine: Engine) -> Header:
    if header := engine.header():
        return header
    raise engine.damaged('its table "journal" is missing or empty')


def _migrate(engine: Engine, transaction: Transaction, found: int) -> None:
    for number in range(found + 1, FORMAT + 1):
        for file in sorted(resources.files(__name__).iterdir(), key=str):
            if file.name.startswith(f"{number:04}_") and file.name.endswith((".sql", f".{engine.dialect}")):
                engine.create(file.read_text())
        if number in _IN_PYTHON:
            _IN_PYTHON[number](transaction)


def _merge_key_value_tables(transaction: Transaction) -> None:
    """Move the cursors and the checklist into `notes`. A cursor's name was never stored, only its digest."""
    cursors = transaction.execute("SELECT key, position, keep_until FROM cursors")
    rows: list[Row] = [
        ("cursors", key, b"", repr(position).encode(), until) for key, position, until in cursors
    ]
    sections = transaction.execute("SELECT name, value FROM checklist")
    rows += [("checklist", digest(name), name.encode(), value, None) for name, value in sections]
    insert_all(transaction, "INSERT INTO notes (book, key, name, value, keep_until) VALUES {}", rows)
    transaction.execute("DROP TABLE cursors")
    transaction.execute("DROP TABLE checklist")


_IN_PYTHON = {2: _merge_key_value_tables}  # what SQL alone cannot do, after the files of that format

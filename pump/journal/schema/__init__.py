"""The journal's tables, as numbered migrations.

The files `NNNN_*.sql` bring a journal from the format before NNNN to format NNNN. A new journal is made by
running them all, so it has the same tables as one that was upgraded. A released file is never edited.
A file that ends in `.postgresql` in place of `.sql` is for that engine alone.
"""

import secrets
from importlib import resources

from pump.errors import PumpError
from pump.journal.database import Engine, Transaction
from pump.journal.guard import Header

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
        _migrate(engine, found)
        sql = "INSERT INTO journal (format, id, last_item) VALUES (?, ?, 0)"
        transaction.execute(sql, (FORMAT, secrets.token_hex(4)))
    elif found < FORMAT:
        engine.begin_upgrade(found)
        _migrate(engine, found)
        transaction.execute("UPDATE journal SET format = ?", (FORMAT,))
    return _header(engine)


def _header(engine: Engine) -> Header:
    if header := engine.header():
        return header
    raise engine.damaged('its table "journal" is missing or empty')


def _migrate(engine: Engine, found: int) -> None:
    for file in sorted(resources.files(__name__).iterdir(), key=str):
        if file.name.endswith((".sql", f".{engine.dialect}")) and int(file.name[:4]) > found:
            engine.create(file.read_text())

"""The journal's tables, as numbered migrations.

The files `NNNN_*.sql` bring a journal from the format before NNNN to format NNNN. A new journal is made by
running them all, so it has the same tables as one that was upgraded. A released file is never edited.
"""

import secrets
from importlib import resources

from pump.errors import PumpError
from pump.journal.database import Engine, Transaction

FORMAT = 2


def prepare(engine: Engine, transaction: Transaction) -> str:
    """Create or upgrade the tables, all in this one transaction, and return the journal's identity."""
    found, identity = 0, secrets.token_hex(4)
    if engine.has_tables():
        [(found, identity)] = transaction.execute("SELECT format, id FROM journal")
    if found > FORMAT:
        raise PumpError(
            f"the journal has format {found}, from a newer release of pump; this release reads format "
            f"{FORMAT}. Nothing was changed: upgrade pump"
        )
    for file in sorted(resources.files(__name__).iterdir(), key=str):
        if file.name.endswith(".sql") and int(file.name[:4]) > found:
            engine.create(file.read_text())
    if not found:
        transaction.execute(
            "INSERT INTO journal (format, id, last_item) VALUES (?, ?, 0)", (FORMAT, identity)
        )
    elif found < FORMAT:
        transaction.execute("UPDATE journal SET format = ?", (FORMAT,))
    return str(identity)

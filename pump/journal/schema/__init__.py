"""The journal's tables, and the version of their format."""

import secrets
from importlib import resources

from pump.errors import PumpError
from pump.journal.database import Engine, Transaction

FORMAT = 1


def prepare(engine: Engine, transaction: Transaction) -> str:
    """Create the tables if there are none, and return the journal's identity."""
    if not engine.has_tables():
        for file in sorted(resources.files(__name__).iterdir(), key=str):
            if file.name.endswith(".sql"):
                engine.create(file.read_text())
        transaction.execute("INSERT INTO journal VALUES (?, ?, 0)", (FORMAT, secrets.token_hex(4)))
    [(found, identity)] = transaction.execute("SELECT format, id FROM journal")
    if found > FORMAT:
        raise PumpError(
            f"the journal has format {found}, from a newer release of pump; this release reads format "
            f"{FORMAT}. Nothing was changed: upgrade pump"
        )
    return str(identity)

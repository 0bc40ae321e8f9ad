"""Noticing that an open journal has been upgraded, made anew or restored by someone else."""

from typing import NamedTuple

from pump.journal.errors import UnusableJournalError

START_AGAIN = "Nothing more is acknowledged: start pump again, and it goes on with the journal that is there"


class Header(NamedTuple):
    """The row of the table `journal`."""

    format: int
    id: str
    last_item: int
    table: int  # the server's number for the table, which changes when a dump is restored


def require_same(name: str, known: Header, found: Header | None) -> None:
    """Raise UnusableJournalError unless `found` can have followed `known` in one journal."""
    if found is None:
        change = "was deleted"
    elif found.id != known.id:
        change = "was replaced by another"
    elif found.format > known.format:
        raise UnusableJournalError(
            f"a newer release of pump has upgraded the journal {name} to format {found.format}. "
            "Nothing more is acknowledged: upgrade this pump too"
        )
    elif found.format < known.format or found.last_item < known.last_item or found.table != known.table:
        change = "was restored from an earlier copy"
    else:
        return
    raise UnusableJournalError(f"the journal {name} {change} while it was in use. {START_AGAIN}")

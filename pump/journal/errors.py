"""The journal's own errors, split by what `Database` does about them."""

from pump.errors import PumpError, UnavailableError


class UnusableJournalError(PumpError):
    """The journal is damaged, or is no longer the one that was opened. This process must not use it again."""


class DisconnectedError(UnavailableError):
    """The database server does not answer, so every transaction would fail alike."""


class DiskFullError(UnavailableError):
    """The journal's disk had no room for a transaction."""

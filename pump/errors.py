"""Errors, split by what the caller should do about them. No message ever holds a secret."""

import contextlib
import errno
import sys
from collections.abc import Iterator


class PumpError(Exception):
    """An error whose message is written for the user."""


class SettingsError(PumpError):
    """The settings must be mended before pump can start."""


class InUseError(PumpError):
    """Another process owns the state directory: ask that one."""


class PermanentError(PumpError):
    """Trying again cannot help: the item goes to the dead list."""


class TransientError(PumpError):
    """An error of one item or request, which may work later."""


class ServerError(TransientError):
    """The server blames itself (HTTP 5xx). For several paths in a row, that makes it unavailable."""


class OverloadError(ServerError):
    """The server cannot serve this now (HTTP 503). The cause may be its limits, an outage, or this file."""


class NotFoundError(TransientError):
    """The server has no such file, or not yet."""


class CutError(TransientError):
    """A transfer broke off, and may be resumed at once."""


class UnavailableError(TransientError):
    """The whole server is away, refuses the login or asks for a break."""

    def __init__(self, message: str, *, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class BusyError(UnavailableError):
    """The server says that it gets too many requests or connections."""


class LoginError(UnavailableError):
    """The server has refused the credentials. Trying them often may get this host banned."""


class DirectoryError(UnavailableError):
    """A local directory is unmounted or read-only, so all that would be written there must wait."""

    def __init__(self, directory: str, message: str) -> None:
        super().__init__(message)
        self.directory = directory


class Interrupted(Exception):
    """A step did not run, through no fault of the item: it goes back to the queue as it was."""


class Reject(Exception):
    """Raised by a hook to end an item without a retry."""


def is_gone(error: OSError) -> bool:
    """Whether nothing is at the path: it is missing, or a file or a looping link is on the way to it."""
    return error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


@contextlib.contextmanager
def unless_gone() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if not is_gone(error):
            raise


def explain(error: BaseException) -> str:
    """Say what went wrong in one line, naming the type when the message was not written for users."""
    if isinstance(error, PumpError | Reject):
        return str(error)
    if isinstance(error, OSError) and error.errno and error.strerror:
        paths = " -> ".join(str(path) for path in (error.filename, error.filename2) if path)
        return f"{error.strerror}: {paths}" if paths else error.strerror
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__


def printable(text: str) -> str:
    """Text from a feed, made safe for one line of a terminal, a log or a database."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def missing_extra(extra: str, purpose: str) -> SettingsError:
    """The error for a back end whose library is not installed."""
    try:
        from pump.installation import command_for

        advice = f"run {command_for(extra)}"
    except ImportError:  # a worker, under a Python that has only the part of pump that it was handed
        advice = f"install its libraries for {sys.executable}"
    return SettingsError(f'{purpose} needs the "{extra}" extra: {advice}')

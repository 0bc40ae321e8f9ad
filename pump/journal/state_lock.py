"""The state directory, which one process has at a time."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pump.errors import InUseError, PumpError
from pump.fs.atomic import sync_readable


def make_state(state: Path) -> None:
    """Create a state directory if it is not there, for its owner alone."""
    try:
        state.mkdir(mode=0o700, parents=True, exist_ok=True)
        sync_readable(state.parents)
    except OSError as error:
        raise _unusable(state, error) from None


def _unusable(state: Path, error: OSError) -> PumpError:
    return PumpError(
        f"cannot use the state directory {state}: {error.strerror}. "
        'Name one that pump may write in, with state = "..." at the top of the settings'
    )


@contextmanager
def lock_state(state: Path) -> Iterator[None]:
    """Be the only process that uses a state directory. The lock ends with the process, however that ends."""
    make_state(state)
    try:
        lock = os.open(state / "lock", os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise _unusable(state, error) from None
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InUseError(f"another pump is already running on the state directory {state}") from None
        yield
    finally:
        os.close(lock)

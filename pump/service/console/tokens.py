"""Logins to the console: tokens signed with a key that only the owner of the state directory can read.

Nothing is written for a login, so an operator can log in while the disk is full or the journal is away.
"""

import base64
import contextlib
import hmac
import os
import secrets
import tempfile
from pathlib import Path

import msgspec

from pump.errors import PumpError

KEY_FILE = "console.key"
HEADER = "X-Pump-Token"  # not Authorization, which a proxy in front may use for a login of its own
_KEY_SIZE = 32


class ConsoleLogin(msgspec.Struct, frozen=True, array_like=True):
    """Who is logged in, and until when."""

    user: str
    expires: float


def ensure_key(state: Path) -> bytes:
    """Return the key, which is made if there is none."""
    try:
        if not (key := _read_key(state)):
            with tempfile.NamedTemporaryFile(dir=state, buffering=0) as file:  # only its owner can read it
                file.write(secrets.token_bytes(_KEY_SIZE))
                os.fsync(file.fileno())
                with contextlib.suppress(FileExistsError):  # another process was quicker
                    os.link(file.name, state / KEY_FILE)
    except OSError as error:
        raise PumpError(f"cannot use the console's key, {state / KEY_FILE}: {error.strerror}") from None
    if not (key := key or _read_key(state)):
        raise PumpError(f"{state / KEY_FILE} is damaged: `pump console --revoke` replaces it")
    return key


def revoke(state: Path) -> None:
    """End every login."""
    try:
        (state / KEY_FILE).unlink(missing_ok=True)
    except OSError as error:
        raise PumpError(f"cannot remove {state / KEY_FILE}: {error.strerror}") from None
    ensure_key(state)


def issue(state: Path, login: ConsoleLogin) -> str:
    claim = base64.urlsafe_b64encode(msgspec.json.encode(login)).decode()
    return f"{claim}.{_signature(ensure_key(state), claim)}"


def verify(state: Path, token: str, now: float) -> ConsoleLogin | None:
    claim, _, signature = token.partition(".")
    if not (token.isascii() and (key := _read_key(state))):
        return None
    if not hmac.compare_digest(signature, _signature(key, claim)):
        return None
    login = msgspec.json.decode(base64.urlsafe_b64decode(claim), type=ConsoleLogin)
    return login if now < login.expires else None


def _read_key(state: Path) -> bytes | None:
    try:
        key = (state / KEY_FILE).read_bytes()
    except FileNotFoundError:
        return None
    return key if len(key) == _KEY_SIZE else None


def _signature(key: bytes, claim: str) -> str:
    return hmac.digest(key, claim.encode(), "sha256").hex()

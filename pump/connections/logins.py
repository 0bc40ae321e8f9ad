"""Keeps refused logins few: one is tried before many, and a refused one at most 4 times in 10 minutes.

fail2ban bans at five. The count is kept in the journal, so that it holds over restarts and instances.
"""

import asyncio
import contextlib
import functools
import hashlib
import math
import os
import time
import weakref
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Protocol, TypeVar

import msgspec
from pydantic import BaseModel, SecretStr

from pump.background import in_thread
from pump.config.endpoint import Endpoint
from pump.config.remote import Remote, S3Remote
from pump.connections import aws
from pump.errors import LoginError, PumpError

T = TypeVar("T")

WINDOW = 610.0
PAUSES = (0.0, 5.0, 60.0)  # after the first, second and third refusal within the window
TRUSTED_FOR = 30.0  # after its last use, by when its connections have closed
ANSWER_TIME = 5.0  # for so long, one try keeps others from being made
POLL = 0.1
_NO_CREDENTIALS = frozenset({"known_hosts", "ca"})

# By a login's name: the event that its next success sets, for the connections that wait to be made.
_next_success = weakref.WeakValueDictionary[str, asyncio.Event]()


class RefusalStore(Protocol):
    """Where the refusals are kept: a namespace of the journal's key-value store."""

    async def update(self, name: str, change: Callable[[bytes | None], bytes | None]) -> bytes | None: ...


class MemoryStore:
    """The store of a command that has no journal."""

    def __init__(self) -> None:
        self._values: dict[str, bytes] = {}

    async def update(self, name: str, change: Callable[[bytes | None], bytes | None]) -> bytes | None:
        before = self._values.pop(name, None)
        if after := change(before):
            self._values[name] = after
        return before


class LoginTries(msgspec.Struct, frozen=True):
    """The recent tries of one set of credentials."""

    refusals: tuple[float, ...] = ()
    cause: str = ""
    trying_since: float = 0.0

    @classmethod
    def read(cls, packed: bytes | None, now: float) -> "LoginTries":
        """Leave out what is over, and what a clock that was set back has left far in the future."""
        record = cls()
        with contextlib.suppress(msgspec.DecodeError):
            record = msgspec.msgpack.decode(packed or b"", type=cls)
        trying_since = record.trying_since if abs(now - record.trying_since) < ANSWER_TIME else 0.0
        return cls(tuple(at for at in record.refusals if abs(now - at) < WINDOW), record.cause, trying_since)

    def pack(self) -> bytes | None:
        return msgspec.msgpack.encode(self) if self.refusals or self.trying_since else None

    def wait(self, now: float) -> float:
        """How long it is until the next try."""
        if not (count := len(self.refusals)):
            return 0.0
        if count > len(PAUSES):
            return self.refusals[-len(PAUSES) - 1] + WINDOW - now
        return max(0.0, min(self.refusals[-1], now) + PAUSES[count - 1] - now)


class LoginLimiter:
    """One user's login at one remote: whether it is known to work, and when it may be tried."""

    def __init__(self, server: Endpoint, remote: Remote, store: RefusalStore) -> None:
        self.is_for_each_connection = server.scheme in ("ftp", "ftps")
        self._server = server
        self._remote = remote
        self._store = store
        self._name = ""  # in the store
        self._is_stored = False
        given = _credentials(remote) or any(self._user_and_password()) or self._has_usual_keys
        self.trusted_until = 0.0 if given or self.is_for_each_connection else math.inf
        self.trying_until = 0.0

    @contextlib.asynccontextmanager
    async def connecting(self, connection: contextlib.AbstractAsyncContextManager[T]) -> AsyncIterator[T]:
        """Enter a lasting connection, such as a broker's, as one try. Only a LoginError is a refusal."""
        self._name = await self._identify()
        success = _next_success.setdefault(self._name, asyncio.Event())
        await self._reserve(unless=success.is_set)
        async with contextlib.AsyncExitStack() as stack:
            try:
                connected = await stack.enter_async_context(connection)
            except Exception as error:
                await (self.on_refusal(str(error)) if isinstance(error, LoginError) else self.on_no_answer())
                raise
            _next_success.pop(self._name, success).set()
            await self.clear()
            yield connected

    async def begin_try(self) -> None:
        """Wait for another pump's try to end. Raise LoginError if there must be none yet."""
        self._name = await self._identify()
        await self._reserve()

    async def _reserve(self, unless: Callable[[], bool] = lambda: False) -> None:
        self._is_stored = True

        def reserve(record: LoginTries, now: float) -> LoginTries:
            is_free = not (record.trying_since or record.wait(now))
            return LoginTries(record.refusals, record.cause, now) if is_free else record

        while not unless():
            record, now = await self._change(reserve)
            if wait := record.wait(now):
                again = time.strftime("%H:%M:%S UTC", time.gmtime(now + wait))
                raise LoginError(
                    f"{record.cause}; to avoid a ban, it is tried again at {again}, "
                    "or as soon as the credentials change"
                )
            self.trying_until = time.monotonic() + ANSWER_TIME
            if not record.trying_since:
                return
            await asyncio.sleep(POLL)

    def on_success(self, now: float) -> bool:
        """Trust the login. Return whether the store is yet to be told, by `clear`."""
        self.trusted_until = max(self.trusted_until, now + TRUSTED_FOR)
        was_stored, self._is_stored = self._is_stored, False
        return was_stored

    async def clear(self) -> None:
        await self._change(lambda record, now: LoginTries())

    async def on_refusal(self, cause: str) -> None:
        self._name = self._name or await self._identify()
        self._is_stored = True
        await self._change(lambda record, now: LoginTries((*record.refusals, now), cause))

    async def on_no_answer(self) -> None:
        """The try has ended, and has shown nothing about the credentials."""
        await self._change(lambda record, now: LoginTries(record.refusals, record.cause))

    async def _change(self, change: Callable[[LoginTries, float], LoginTries]) -> tuple[LoginTries, float]:
        now = time.time()
        before = await self._store.update(
            self._name, lambda old: change(LoginTries.read(old, now), now).pack()
        )
        return LoginTries.read(before, now), now

    def _user_and_password(self) -> tuple[str | None, str | None]:
        try:
            return self._remote.login(self._server)
        except PumpError:  # the client will report it
            return None, None

    @property
    def _has_usual_keys(self) -> bool:
        return isinstance(self._remote, S3Remote) and bool(self._remote.aws_credentials)

    async def _identify(self) -> str:
        """A name that changes when the credentials do."""
        server, remote = self._server, self._remote
        if not isinstance(remote, S3Remote):
            return await in_thread(lambda: self._name_of(server, *self._user_and_password()))
        keys = aws.own_keys(remote)
        with contextlib.suppress(PumpError):  # the client will report it
            keys = await aws.usual_keys(remote) if remote.aws_credentials else keys
        # The buckets and queues of one server share their login.
        server = remote.endpoint or Endpoint(server.scheme, "amazonaws.com")
        return await in_thread(self._name_of, server, keys.access_key, keys.secret_key + (keys.token or ""))

    def _name_of(self, server: Endpoint, user: str | None, password: str | None) -> str:
        parts = [os.fsencode(password or "")]
        for each in _credentials(self._remote):
            if isinstance(each, SecretStr):
                parts.append(os.fsencode(each.get_secret_value()))
            else:
                with contextlib.suppress(OSError):
                    parts.append(each.read_bytes())
        name = f"{server.scheme}://{user or ''}@{server.host}:{server.port}"
        return f"{name} {_fingerprint(hashlib.sha256(repr(parts).encode()).digest(), name)}"


@functools.lru_cache(maxsize=256)
def _fingerprint(secret: bytes, salt: str) -> str:
    """Three bytes: enough to notice a change, and too few to tell which of many guesses is the password."""
    return hashlib.pbkdf2_hmac("sha256", secret, os.fsencode(salt), 10_000, 3).hex()


def _credentials(value: object) -> list[SecretStr | Path]:
    """The secrets in a remote, and the files that hold any. Another package's keys count too."""
    if isinstance(value, SecretStr | Path):
        return [value]
    fields = dict(value) if isinstance(value, BaseModel | dict) else {}
    return [each for name in fields if name not in _NO_CREDENTIALS for each in _credentials(fields[name])]

"""What the client of every URL scheme promises."""

import asyncio
import errno
import random
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any, Protocol

import pytest
import pytest_asyncio

from pump.config.endpoint import Endpoint
from pump.config.remote import Remotes, remote_model
from pump.errors import CutError, PermanentError, TransientError, UnavailableError
from pump.routing.origins import Trust, UrlPolicy
from pump.transfer import Clients, Entry

LARGE = random.Random(1).randbytes(9 * 2**20 + 1)
OLD = 1_700_000_000
TRUSTED = UrlPolicy()


class Place(Protocol):
    """An empty directory on a server, which a test fills without the client."""

    base: str  # its URL, ending in a slash
    remote: Mapping[str, Any]  # the [[remote]] table

    def url(self, name: str) -> str:
        """Return the quoted URL of a path below it."""

    def put(self, name: str, content: bytes, mtime: float = OLD) -> None:
        """Write a file, with its directories."""


class RecordingSink:
    """A sink that keeps the download in memory. `on_write` is called once, after the first chunk."""

    def __init__(self, on_write: Callable[[], object] | None = None) -> None:
        self.content = bytearray()
        self.version: str | None = None
        self.mtime: float | None = None
        self.starts: list[int] = []
        self.on_write = on_write

    @property
    def offset(self) -> int:
        return len(self.content)

    async def start(
        self, *, offset: int, version: str | None, mtime: float | None, media_type: str = ""
    ) -> None:
        assert offset in (0, self.offset)
        del self.content[offset:]
        self.starts.append(offset)
        self.version, self.mtime = version, mtime

    async def write(self, chunk: bytes) -> None:
        self.content += chunk
        if self.on_write:
            action, self.on_write = self.on_write, None
            action()


async def fetch(
    clients: Clients,
    url: str,
    sink: RecordingSink | None = None,
    policy: UrlPolicy = TRUSTED,
    size: int | None = None,
) -> bytes:
    sink = sink or RecordingSink()
    await clients.get(Endpoint.parse(url)).fetch(url, sink, policy, size=size)
    return bytes(sink.content)


async def listing(clients: Clients, url: str, recursive: bool = True) -> dict[str, Entry]:
    entries = clients.get(Endpoint.parse(url)).list(url, recursive=recursive)
    return {entry.path: entry async for entry in entries}


def fail() -> None:
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.asyncio
class TransferContract:
    """Needs the fixture `place`, which gives a `Place`."""

    @pytest_asyncio.fixture
    async def clients(self, place: Place) -> AsyncIterator[Clients]:
        table = dict(place.remote)
        clients = Clients(Remotes([remote_model(table).model_validate(table)]))
        yield clients
        await clients.close()

    async def test_names_that_need_quoting_are_listed_and_fetched(
        self, place: Place, clients: Clients
    ) -> None:
        names = {"a b", "a%20b", "a#b", "a?b", "é"}
        for name in names:
            place.put(name, name.encode())
        assert set(await listing(clients, place.base)) == names
        for name in names:
            assert await fetch(clients, place.url(name)) == name.encode()

    async def test_files_of_every_size_arrive_whole(self, place: Place, clients: Clients) -> None:
        for size in (0, 1, 9300, 2**15, 2**15 + 1, 2**20, len(LARGE)):
            place.put(f"f{size}", LARGE[:size])
            assert await fetch(clients, place.url(f"f{size}"), size=100) == LARGE[:size]

    async def test_transfers_at_once_do_not_mix(self, place: Place, clients: Clients) -> None:
        contents = [LARGE[n : n + 50_000] for n in range(12)]
        for n, content in enumerate(contents):
            place.put(f"f{n}", content)
        assert await asyncio.gather(*(fetch(clients, place.url(f"f{n}")) for n in range(12))) == contents

    async def test_a_missing_file_fails_alone(self, place: Place, clients: Clients) -> None:
        with pytest.raises(TransientError, match="missing") as raised:
            await fetch(clients, place.url("missing"), sink := RecordingSink())
        assert not isinstance(raised.value, UnavailableError | CutError)
        assert sink.starts == []
        place.put("there", b"there")
        assert await fetch(clients, place.url("there")) == b"there"

    async def test_another_version_is_never_joined_to_the_old_bytes(
        self, place: Place, clients: Clients
    ) -> None:
        place.put("a", LARGE)
        with pytest.raises(OSError, match="No space"):
            await fetch(clients, place.url("a"), sink := RecordingSink(fail))
        place.put("a", LARGE[::-1], OLD + 1)
        assert await fetch(clients, place.url("a"), sink) == LARGE[::-1]

    async def test_a_sink_that_already_holds_everything_ends_with_the_file(
        self, place: Place, clients: Clients
    ) -> None:
        place.put("a", b"abc")
        await fetch(clients, place.url("a"), sink := RecordingSink())
        assert await fetch(clients, place.url("a"), sink) == b"abc"

    async def test_a_cancelled_transfer_leaves_the_client_working(
        self, place: Place, clients: Clients
    ) -> None:
        place.put("a", LARGE)
        place.put("b", b"b")
        task: asyncio.Task[bytes] = asyncio.create_task(
            fetch(clients, place.url("a"), RecordingSink(lambda: task.cancel()))
        )
        with pytest.raises(asyncio.CancelledError):
            await task
        assert await fetch(clients, place.url("b")) == b"b"

    async def test_a_public_broker_cannot_name_a_private_place_even_if_it_is_connected(
        self, place: Place, clients: Clients
    ) -> None:
        place.put("a", b"a")
        for _ in ("new", "connected"):
            with pytest.raises(PermanentError, match="origins"):
                await fetch(clients, place.url("a"), policy=UrlPolicy(Trust.PUBLIC))
            assert await fetch(clients, place.url("a")) == b"a"

    async def test_only_what_lies_under_the_origins_is_fetched(self, place: Place, clients: Clients) -> None:
        place.put("in/a", b"in")
        place.put("out/a", b"out")
        policy = UrlPolicy(Trust.PUBLIC, (Endpoint.parse(place.url("in/")),))
        assert await fetch(clients, place.url("in/a"), policy=policy) == b"in"
        for path in ("out/a", "in/../out/a", "in/%2e%2e/out/a", "in%2F..%2Fout/a"):
            with pytest.raises(PermanentError, match="origins"):
                await fetch(clients, place.base + path, policy=policy)

    async def test_a_listing_goes_down_only_if_asked_and_shows_changes(
        self, place: Place, clients: Clients
    ) -> None:
        for name in ("a", "same", "d/b", "d/e/c"):
            place.put(name, b"123")
        assert set(await listing(clients, place.base, recursive=False)) == {"a", "same"}
        assert set(await listing(clients, place.url("d"))) == {"b", "e/c"}
        before = await listing(clients, place.base)
        assert {entry.size for entry in before.values()} == {3}
        place.put("a", b"1234")
        place.put("d/b", b"321", OLD - 60)
        after = await listing(clients, place.base)
        assert {name for name in after if after[name] != before[name]} == {"a", "d/b"}

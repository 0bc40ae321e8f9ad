"""What every transport promises, on real servers."""

import asyncio
import contextlib
import os
import uuid
from urllib.parse import quote

import pytest

from pump.config.endpoint import Endpoint
from pump.errors import CutError, PermanentError, TransientError, UnavailableError
from pump.testing.contracts.transfers import LARGE, OLD, RecordingSink, TransferContract, fail, fetch, listing
from pump.transfer import Uploads
from pump.transfer.files import temporary_for
from tests.servers.base import free_port
from tests.servers.nginx import Nginx
from tests.servers.openssh import OpenSSH
from tests.servers.vsftpd import Vsftpd
from tests.transfer.support import chunks

HUGE = LARGE * 5  # more than all the buffers between a server and a client
NAMES = ["a b.csv", "a%20b", "a#b", "a?b", "a+b", "X:Y:Z", "é.xml", "voilà", "a&b;c=d", "[a]*", " edges "]
NAMES += ["-rf", "x" * 255]
NOT_UTF8 = os.fsdecode(b"caf\xe9")

EVERY = ["http", "https", "sftp", "ftp", "ftps", "s3", "file"]
over_a_network = pytest.mark.parametrize("scheme", [scheme for scheme in EVERY if scheme != "file"])
writable = pytest.mark.parametrize("scheme", EVERY[2:])
on_a_disk = pytest.mark.parametrize("scheme", ["sftp", "ftp", "ftps", "file"])
everywhere = pytest.mark.parametrize("scheme", EVERY)


class Place:
    """An empty directory on a server, which the test reaches behind the server's back."""

    def __init__(self, server, base, port, directory, **remote):
        name = uuid.uuid4().hex
        self.server, self.port, self.base = server, port, f"{base}{name}/"
        self.directory = directory / name
        self.directory.mkdir()
        self.remote = {"url": self.base, **remote}

    def url(self, name):
        return self.base + quote(name, errors="surrogateescape")

    def put(self, name, content, mtime=OLD):
        path = self.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        os.utime(path, (mtime, mtime))

    def contents(self):
        found = (path for path in self.directory.rglob("*") if path.is_file())
        return {str(path.relative_to(self.directory)): path.read_bytes() for path in found}

    def move_to(self, port):
        self.remote["url"] = self.base = self.base.replace(f":{self.port}/", f":{port}/")
        if isinstance(self.server, OpenSSH):
            self.server.trust_on(port)


class Bucket(Place):
    def __init__(self, bucket):
        s3 = bucket.server
        self.store, self.base, self.port = bucket.store, bucket.url, s3.port
        keys = {"access_key": s3.access_key, "secret_key": s3.secret_key}
        self.remote = {"url": bucket.url, "endpoint": s3.endpoint, **keys}

    def put(self, name, content, mtime=None):
        self.store.put(name, content)

    def contents(self):
        names = [meta["path"] for meta in self.store.list().collect()]
        return {name: bytes(self.store.get(name).bytes()) for name in names}

    def move_to(self, port):
        self.remote["endpoint"] = self.remote["endpoint"].replace(f":{self.port}", f":{port}")


@pytest.fixture(scope="module")
def web():
    with Nginx() as server:
        yield server


@pytest.fixture(scope="module")
def ssh():
    with OpenSSH() as server:
        yield server


@pytest.fixture(scope="module")
def ftp():
    with Vsftpd() as server:
        yield server


@pytest.fixture
def place(scheme, request, tmp_path):
    if scheme == "file":
        return Place(None, f"file://{tmp_path}/", None, tmp_path)
    if scheme == "s3":
        return Bucket(request.getfixturevalue("s3").bucket())
    server = request.getfixturevalue({"http": "web", "sftp": "ssh", "ftp": "ftp"}[scheme.removesuffix("s")])
    url = server.tls_url if scheme.endswith("s") else server.url
    if scheme == "sftp":
        remote = {"key": server.key, "known_hosts": server.known_hosts}
    else:
        remote = {"ca": server.tls.ca, "password": server.password}
    return Place(server, url, Endpoint.parse(url).port, server.directory, **remote)


@pytest.fixture
def clients(place, connect):
    return connect(place.remote)


@pytest.fixture
def client(place, clients):
    return clients.get(Endpoint.parse(place.base))


def names_for(scheme):
    return NAMES if scheme == "s3" else [*NAMES, NOT_UTF8]


@everywhere
class TestContract(TransferContract):
    pass


@everywhere
async def test_odd_names_are_listed_and_fetched_unchanged(scheme, place, clients):
    names = names_for(scheme)
    for name in names:
        place.put(f"d #é/{name}", os.fsencode(name))
    assert set(await listing(clients, place.base)) == {f"d #é/{name}" for name in names}
    for name in names:
        assert await fetch(clients, place.url(f"d #é/{name}")) == os.fsencode(name)


@pytest.mark.parametrize("scheme", [scheme for scheme in EVERY if scheme != "s3"])
async def test_the_sink_is_told_the_time_of_the_file(place, clients):
    place.put("a", b"a")
    await fetch(clients, place.url("a"), sink := RecordingSink())
    assert sink.mtime == OLD


@everywhere
async def test_the_sink_is_told_a_size_that_was_not_announced(place, clients):
    for size in (5, 2**20 + 1):
        place.put("a", LARGE[:size])
        sink, told = RecordingSink(), []
        sink.expect = told.append
        await fetch(clients, place.url("a"), sink)
        assert told == [size]


@everywhere
async def test_the_sinks_own_error_passes_through_and_the_transfer_resumes(place, clients):
    place.put("a", LARGE)
    with pytest.raises(OSError, match="No space"):
        await fetch(clients, place.url("a"), sink := RecordingSink(fail))
    held = sink.offset
    assert await fetch(clients, place.url("a"), sink) == LARGE
    assert sink.starts == [0, held]
    assert 0 < held < len(LARGE)


@on_a_disk
async def test_a_file_that_changes_while_it_is_read_fails(place, clients):
    place.put("a", HUGE)
    sink = RecordingSink(lambda: os.truncate(place.directory / "a", len(LARGE)))
    with pytest.raises(TransientError):
        await fetch(clients, place.url("a"), sink)


@pytest.mark.parametrize("scheme", ["http", "https", "sftp", "s3"])
async def test_a_cut_link_is_a_cut_and_the_rest_follows(place, connect, relay):
    place.put("a", HUGE)
    place.move_to((link := relay(place.port)).port)
    clients = connect(place.remote)
    with pytest.raises(CutError):
        await fetch(clients, place.url("a"), sink := RecordingSink(link.cut))
    assert await fetch(clients, place.url("a"), sink) == HUGE
    assert sink.starts[1] > 0


@pytest.mark.parametrize("scheme", ["https", "sftp", "ftps", "s3"])
async def test_a_silent_server_meets_a_deadline_at_every_stage(place, connect, relay):
    place.put("a", HUGE)
    place.move_to((link := relay(place.port)).port)
    clients = connect(place.remote | {"timeout": 0.5})
    sink = RecordingSink(link.silence)
    while not sink.offset:  # a loaded machine may miss so short a deadline
        with pytest.raises(TransientError) as midway:
            await fetch(clients, place.url("a"), sink)
    assert isinstance(midway.value, CutError)
    with pytest.raises(UnavailableError, match="in time"):
        await fetch(clients, place.url("a"))


@pytest.mark.parametrize("scheme", ["https", "ftp"])
async def test_connections_lost_while_idle_are_replaced_unnoticed(place, connect, relay):
    place.put("a", b"a")
    place.move_to((link := relay(place.port)).port)
    clients = connect(place.remote)
    await asyncio.gather(*(fetch(clients, place.url("a")) for _ in range(5)))
    link.cut()
    assert await fetch(clients, place.url("a")) == b"a"


@over_a_network
async def test_a_server_that_is_away_is_unavailable(place, connect):
    await connect(place.remote).get(Endpoint.parse(place.base)).probe()
    place.move_to(free_port())
    clients = connect(place.remote)
    with pytest.raises(UnavailableError, match="refused"):
        await fetch(clients, place.url("a"))
    with pytest.raises(UnavailableError):
        await clients.get(Endpoint.parse(place.base)).probe()


@pytest.mark.parametrize("scheme", ["https", "ftps"])
async def test_an_unknown_certificate_is_refused(place, connect):
    with pytest.raises(UnavailableError, match="certificate is not trusted"):
        await fetch(connect(place.remote | {"ca": None}), place.url("a"))


@pytest.mark.parametrize("scheme", ["ftp", "ftps", "s3"])
async def test_a_refused_login_is_unavailable_and_keeps_the_secret(scheme, place, connect):
    clients = connect(place.remote | {"secret_key" if scheme == "s3" else "password": "wrong-secret"})
    for call in (fetch(clients, place.url("a")), clients.get(Endpoint.parse(place.base)).probe()):
        with pytest.raises(UnavailableError) as raised:
            await call
        assert "wrong-secret" not in str(raised.value)


@pytest.mark.parametrize("scheme", [scheme for scheme in EVERY if scheme != "s3"])
async def test_a_missing_directory_is_not_an_empty_one(place, clients):
    assert await listing(clients, place.base) == {}
    with pytest.raises(TransientError):
        await listing(clients, place.url("missing/"))


@on_a_disk
async def test_a_listing_has_hidden_files_and_links_to_files_but_follows_no_loop(place, clients):
    place.put(".hidden", b"12345")
    leading_nowhere = {"broken": "missing", "itself": "itself", "below a file": ".hidden/a"}
    for name, to in ({"link": ".hidden", "loop": "."} | leading_nowhere).items():
        (place.directory / name).symlink_to(to)
    found = await listing(clients, place.base)
    assert {name: (e.size, e.mtime) for name, e in found.items()} == {".hidden": (5, OLD), "link": (5, OLD)}


@writable
async def test_uploads_make_directories_and_leave_nothing_else(scheme, place, client):
    assert isinstance(client, Uploads)
    wanted = {f"new dir/é/{name}": os.fsencode(name) for name in names_for(scheme)}
    wanted |= {"empty": b"", "large": LARGE}
    uploads = (client.upload(place.url(n), chunks(c[:5], c[5:]), mtime=None) for n, c in wanted.items())
    await asyncio.gather(*uploads)
    assert place.contents() == wanted


@on_a_disk
async def test_an_upload_keeps_the_time(place, client):
    await client.upload(place.url("a"), chunks(b"a"), mtime=OLD)
    assert (place.directory / "a").stat().st_mtime == OLD


@writable
async def test_the_old_file_stands_until_the_new_one_is_whole(place, clients, client):
    async def look():
        assert place.contents()["a"] == b"old"
        assert set(await listing(clients, place.base)) == {"a"}

    place.put("a", b"old")
    await client.upload(place.url("a"), chunks(LARGE, look, b"end"), mtime=None)
    assert place.contents() == {"a": LARGE + b"end"}


@writable
async def test_a_failed_upload_raises_the_sources_error_and_leaves_nothing(place, client):
    place.put("a", b"old")
    for first in (b"new", LARGE):
        with pytest.raises(OSError, match="unreadable"):
            await client.upload(place.url("a"), chunks(first, OSError("unreadable")), mtime=None)
        assert place.contents() == {"a": b"old"}


@writable
async def test_a_retry_clears_away_what_interrupted_uploads_left(place, client):
    async def interrupt():
        task.cancel()
        await asyncio.sleep(0)

    for _ in range(3):
        task = asyncio.create_task(client.upload(place.url("a"), chunks(b"half", interrupt), mtime=None))
        with pytest.raises(asyncio.CancelledError):
            await task
    assert "a" not in place.contents()
    await client.upload(place.url("a"), chunks(b"ok"), mtime=None)
    assert place.contents() == {"a": b"ok"}


@writable
async def test_two_uploads_to_one_name_do_not_mix(place, client):
    versions = [bytes([n]) * 100_000 for n in range(3)]
    await asyncio.gather(*(client.upload(place.url("a"), chunks(v, v), mtime=None) for v in versions))
    assert place.contents() in [{"a": version * 2} for version in versions]


@writable
async def test_removing_twice_is_no_error(place, client):
    place.put("a", b"a")
    place.put("b", b"b")
    for name in ("a", "a", "no/such"):
        await client.remove(place.url(name))
    assert place.contents() == {"b": b"b"}


@writable
async def test_a_destination_cannot_climb(place, client):
    with pytest.raises(PermanentError, match=r"\.\."):
        await client.upload(place.base + "d/../a", chunks(b"a"), mtime=None)
    with pytest.raises(PermanentError, match=r"\.\."):
        await client.remove(place.base + "d/%2e%2e/a")


@on_a_disk
@pytest.mark.parametrize("instead", ["remove", "make_directory"])
async def test_what_a_crash_left_of_an_upload_goes_with_the_next_change(place, client, instead):
    async with temporary_for(Endpoint.parse(place.url("a"))) as temporary:
        place.put(os.path.basename(temporary), b"half")
    await getattr(client, instead)(place.url("a"))
    assert place.contents() == {}


@everywhere
async def test_each_directory_of_a_listing_is_one_request_to_the_throttle(place, client):
    class Counting(contextlib.nullcontext):
        requests = 0

        async def __aenter__(self):
            self.requests += 1

    place.put("d/e/a", b"x")
    throttle = Counting()
    assert [entry.path async for entry in client.list(place.base, recursive=True, throttle=throttle)] == [
        "d/e/a"
    ]
    assert throttle.requests == 3

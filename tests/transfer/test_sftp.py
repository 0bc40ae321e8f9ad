import asyncio
import os

import asyncssh
import pytest

from pump.config.endpoint import Endpoint
from pump.errors import CutError, PermanentError, TransientError, UnavailableError
from pump.routing.origins import UrlPolicy
from pump.testing.contracts.transfers import RecordingSink, fetch
from pump.transfer import network
from pump.transfer.ranges import ChangedError
from pump.transfer.sftp.requests import RequestSize
from pump.transfer.ssh import SftpSession
from tests.servers.base import HOST
from tests.support.waiting import eventually_async
from tests.transfer.support import chunks

PASSWORD = "p/a?s#s@%3F"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    (tmp_path / ".ssh").mkdir()
    return tmp_path


@pytest.fixture
def remote(openssh):
    (openssh.directory / "a").write_text("a")
    return {"url": openssh.login_url, "key": openssh.key, "known_hosts": openssh.known_hosts}


@pytest.fixture
async def serve(home):
    """Starts a server that takes a password, which OpenSSH does only for a system account."""
    listeners = []

    class Login(asyncssh.SSHServer):
        def password_auth_supported(self):
            return True

        def validate_password(self, username, password):
            return (username, password) == ("feed", PASSWORD)

    async def start(files=asyncssh.SFTPServer):
        key = asyncssh.generate_private_key("ssh-ed25519")
        listener = await asyncssh.listen(
            HOST, 0, server_factory=Login, server_host_keys=[key], sftp_factory=files
        )
        listeners.append(listener)
        (home / ".ssh/known_hosts").write_text(
            f"[{HOST}]:{listener.get_port()} {key.export_public_key().decode()}"
        )
        (home / "a").write_text("a")
        return {"url": f"sftp://feed@{HOST}:{listener.get_port()}", "password": PASSWORD}

    yield start
    for listener in listeners:
        listener.close()


async def test_many_transfers_share_one_login(openssh, remote, connect):
    clients = connect(remote)
    assert await asyncio.gather(*(fetch(clients, openssh.url + "a") for _ in range(40))) == [b"a"] * 40
    assert openssh.logins() == 1


async def test_the_users_own_key_serves_only_a_declared_remote(openssh, remote, connect, home):
    (home / ".ssh/id_ed25519").write_bytes(openssh.key.read_bytes())
    (home / ".ssh/known_hosts").write_bytes(openssh.known_hosts.read_bytes())
    for clients in (connect(), connect({"url": openssh.login_url + "/elsewhere"})):
        with pytest.raises(PermanentError, match=r"needs a \[\[remote\]\]"):
            await fetch(clients, openssh.url + "a")
    assert openssh.logins() == 0
    assert await fetch(connect({"url": openssh.login_url}), openssh.url + "a") == b"a"


async def test_an_unknown_or_changed_host_key_is_refused_whatever_ssh_config_says(
    openssh, remote, connect, home
):
    (home / ".ssh/config").write_text("UserKnownHostsFile none\nStrictHostKeyChecking no\n")
    (home / "empty").touch()
    (home / "changed").write_text(f"[{HOST}]:{openssh.port} {openssh.key.with_suffix('.pub').read_text()}")
    for file in (None, home / "empty", home / "changed"):
        with pytest.raises(UnavailableError, match="host key"):
            await fetch(connect(remote | {"known_hosts": file}), openssh.url + "a")
    assert openssh.logins() == 0


async def test_a_key_that_is_missing_locked_or_wrong_is_named(openssh, remote, connect, home):
    key = home / "key"
    clients = connect(remote | {"key": key})
    with pytest.raises(UnavailableError, match=f"cannot read {key}"):
        await fetch(clients, openssh.url + "a")
    asyncssh.generate_private_key("ssh-ed25519").write_private_key(key)
    with pytest.raises(UnavailableError, match="login was refused"):
        await fetch(clients, openssh.url + "a")
    asyncssh.read_private_key(openssh.key).write_private_key(key, "pkcs8-pem", "unlock")
    with pytest.raises(UnavailableError, match=f"cannot use the key {key}"):
        await fetch(clients, openssh.url + "a")
    assert await fetch(connect(remote | {"key": key, "passphrase": "unlock"}), openssh.url + "a") == b"a"


async def test_a_password_logs_in_and_a_tilde_is_the_logins_directory(serve, connect, home):
    remote = await serve(lambda channel: asyncssh.SFTPServer(channel, chroot=os.fsencode(home)))
    assert await fetch(connect(remote), remote["url"] + "/~/a") == b"a"
    with pytest.raises(UnavailableError, match="login was refused"):
        await connect(remote | {"password": "wrong"}).get(Endpoint.parse(remote["url"])).probe()


@pytest.mark.parametrize("call", ["open", "fstat", "read"])
async def test_each_request_has_a_deadline(serve, connect, home, call):
    thaw = asyncio.Event()

    async def freeze(self, *arguments):
        await thaw.wait()
        return getattr(asyncssh.SFTPServer, call)(self, *arguments)

    remote = await serve(type("Frozen", (asyncssh.SFTPServer,), {call: freeze}))
    clients = connect(remote | {"timeout": 0.3})

    async def times_out():
        with pytest.raises((CutError, UnavailableError), match="in time") as raised:
            await fetch(clients, f"{remote['url']}{home}/a")
        return raised.type is CutError  # on a loaded machine, the login may be what is late

    await eventually_async(times_out)
    thaw.set()


async def test_a_size_that_is_too_small_does_not_shorten_the_file(serve, connect, home):
    class Sizeless(asyncssh.SFTPServer):
        def fstat(self, file):
            return asyncssh.SFTPAttrs(size=0)

    remote = await serve(Sizeless)
    (home / "a").write_bytes(content := os.urandom(100_000))
    assert await fetch(connect(remote), f"{remote['url']}{home}/a") == content


async def test_a_file_written_this_second_has_no_version_to_resume(openssh, remote, connect, monkeypatch):
    written = (openssh.directory / "a").stat().st_mtime
    monkeypatch.setattr("time.time", lambda: written)
    await fetch(connect(remote), openssh.url + "a", sink := RecordingSink())
    assert sink.version is None


async def test_an_idle_connection_is_closed_and_opened_again_when_needed(
    openssh, remote, connect, monkeypatch
):
    monkeypatch.setattr(network, "IDLE", 0.05)
    clients = connect(remote)
    await fetch(clients, openssh.url + "a")
    await eventually_async(lambda: len(openssh.child.family()) == 1)
    assert await fetch(clients, openssh.url + "a") == b"a"
    assert openssh.logins() == 2


async def test_ranges_come_from_one_version(openssh, remote, connect):
    (openssh.directory / "a").write_bytes(content := os.urandom(300_000))
    os.utime(openssh.directory / "a", (1000, 1000))
    client, url, pieces = connect(remote).get(Endpoint.parse(openssh.url)), openssh.url + "a", []

    async def keep(chunk):
        pieces.append(chunk)

    found = await client.fetch_range(url, keep, UrlPolicy(), 5, 200_000)
    await client.fetch_range(url, keep, UrlPolicy(), 200_000, None, pinned=found)
    assert b"".join(pieces) == content[5:]
    os.utime(openssh.directory / "a", (2000, 2000))
    with pytest.raises(ChangedError):
        await client.fetch_range(url, keep, UrlPolicy(), 0, 5, pinned=found)


async def test_a_small_file_is_closed_though_nobody_waits_for_that(serve, connect, home):
    closed = []

    class Noting(asyncssh.SFTPServer):
        def close(self, file):
            closed.append(super().close(file))

    clients = connect(remote := await serve(Noting))
    for _ in range(3):
        assert await fetch(clients, f"{remote['url']}{home}/a") == b"a"
    await eventually_async(lambda: len(closed) == 3)


async def test_a_small_file_that_changes_during_its_one_read_fails(serve, connect, home):
    class Changing(asyncssh.SFTPServer):
        def read(self, *arguments):
            os.utime(home / "a", (1000, 1000))
            return super().read(*arguments)

    remote = await serve(Changing)
    with pytest.raises(TransientError, match="changed while"):
        await fetch(connect(remote), f"{remote['url']}{home}/a")


async def test_the_last_requests_of_an_upload_go_together_until_one_fails(serve, connect, home, monkeypatch):
    class FullOnce(asyncssh.SFTPServer):
        def write(self, *arguments):
            if len(waits) == 5:
                raise asyncssh.SFTPFailure("full")
            return super().write(*arguments)

    waits, call = [], SftpSession.call
    monkeypatch.setattr(SftpSession, "call", lambda *each: waits.append(None) or call(*each))
    remote = await serve(FullOnce)
    client, url = connect(remote).get(Endpoint.parse(remote["url"])), f"{remote['url']}{home}/b"
    await client.upload(url, chunks(b"one"), mtime=1000)
    assert len(waits) == 3
    with pytest.raises(TransientError, match="full"):
        await client.upload(url, chunks(b"two"), mtime=2000)
    assert ((home / "b").read_bytes(), (home / "b").stat().st_mtime) == (b"one", 1000)
    waits.clear()
    await client.upload(url, chunks(b"three"), mtime=3000)
    assert (len(waits), (home / "b").read_bytes()) == (7, b"three")


async def test_a_large_upload_does_not_wait_for_each_chunk(serve, connect, home, monkeypatch):
    class Slow(asyncssh.SFTPServer):
        async def write(self, file, offset, data):
            if offset + len(data) > 6 * size:  # by then the window has opened
                await has_read_on.wait()
            return super().write(file, offset, data)

    async def read_on():
        has_read_on.set()

    size, has_read_on = 2**16, asyncio.Event()
    pieces = [os.urandom(size) for _ in range(8)]
    remote = await serve(Slow)
    client, url = connect(remote).get(Endpoint.parse(remote["url"])), f"{remote['url']}{home}/b"
    monkeypatch.setattr(RequestSize, "next", lambda self: 2**20)
    await client.upload(url, chunks(*pieces, read_on), mtime=None)
    assert (home / "b").read_bytes() == b"".join(pieces)


@pytest.mark.parametrize("lost", [2**19, 2**20 - 1])
async def test_one_refused_write_among_many_fails_the_upload(serve, connect, home, lost):
    class LosesOne(asyncssh.SFTPServer):
        def write(self, file, offset, data):
            if offset <= lost < offset + len(data):
                raise asyncssh.SFTPFailure("full")
            return super().write(file, offset, data)

    remote = await serve(LosesOne)
    client = connect(remote).get(Endpoint.parse(remote["url"]))
    with pytest.raises(TransientError, match="full"):
        await client.upload(f"{remote['url']}{home}/to/b", chunks(bytes(2**20), b"end"), mtime=None)
    assert os.listdir(home / "to") == []

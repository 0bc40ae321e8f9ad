"""Polls and sends on the other servers that Debian has."""

import time
from functools import partial

import pytest

from pump import Kind
from pump.config.endpoint import Endpoint
from pump.errors import UnavailableError
from pump.testing.contracts.transfers import listing
from tests.servers.ftp_servers import ProFtpd, ProFtpdSftp, PureFtpd
from tests.servers.openssh import OpenSSH
from tests.servers.vsftpd import Vsftpd
from tests.servers.web_servers import Apache, Caddy, Lighttpd, PythonServer
from tests.sources.support import OLD, snapshot, write
from tests.transfer.conftest import connect

__all__ = ["connect"]

QUICKLY = {"every": "100ms", "settle": "50ms"}
FILES = {"a b&c.csv": b"x" * 9300, "day/é#1.txt": b"two", "day/deep/X:Y": b""}
WEB = {
    "apache-table": Apache,
    "apache-text": partial(Apache, "FancyIndexing"),
    "apache-list": partial(Apache, "-FancyIndexing"),
    "lighttpd": Lighttpd,
    "caddy": Caddy,
    "python": PythonServer,
}
WRITABLE = {
    "pure-ftpd": PureFtpd,
    "proftpd": ProFtpd,
    "proftpd-sftp": ProFtpdSftp,
    "vsftpd-nlst-pasv": partial(Vsftpd, "cmds_denied=LIST,EPSV"),
    "openssh-minimal": partial(OpenSSH, "fstat,setstat,fsetstat,fsync,posix-rename"),
}


def remote_of(server):
    if isinstance(server, OpenSSH):
        return {"url": server.url, "key": server.key, "known_hosts": server.known_hosts}
    if isinstance(server, Vsftpd):
        return {"url": server.url, "password": server.password}
    return getattr(server, "remote", {"url": server.url})


def files_in(directory):
    return {path: content for path, content in snapshot(directory).items() if content is not None}


@pytest.mark.parametrize("name", [*WEB, *WRITABLE])
async def test_a_poll_gets_each_version_and_each_removal(site, stack, name):
    server = stack.enter_context((WEB | WRITABLE)[name]())
    for path, content in FILES.items():
        write(server.directory / path, content, OLD)
    (server.directory / "empty").mkdir()
    source = {"poll": server.url, **QUICKLY}
    async with site.pump(source=source, remote=remote_of(server), operations=["create", "remove"]):
        await site.until(count=3)
        assert files_in(site.data) == FILES
        minute = time.time() // 60 * 60
        for number in (1, 2):  # two versions that an index page shows alike
            write(server.directory / "new", b"version %d" % number, minute + number)
            await site.until(count=3 + number)
        (server.directory / "a b&c.csv").unlink()
        await site.until(count=6)
    assert files_in(site.data) == {"day/é#1.txt": b"two", "day/deep/X:Y": b"", "new": b"version 2"}
    assert not site.of_kind(Kind.ALARM) + site.of_kind(Kind.DISCONNECTED)


@pytest.mark.parametrize("name", [name for name in WEB if name not in ("apache-list", "python")])
async def test_an_index_pages_times_are_read(stack, connect, name):
    server = stack.enter_context(WEB[name]())
    write(server.directory / "a", b"x", OLD)
    tree = connect().get(Endpoint.parse(server.url)).list(server.url, recursive=True)
    [entry], _ = await tree.read("")
    assert (tree.shown_time(entry) - OLD) % 3600 in (0, 3600 - OLD % 60)
    assert abs(tree.shown_time(entry) - OLD) <= 10 * 3600 + 60


@pytest.mark.parametrize("name", WRITABLE)
async def test_a_send_makes_directories_and_replaces_a_file(site, stack, name):
    server = stack.enter_context(WRITABLE[name]())
    async with site.watching(download=False, remote=remote_of(server), send={"url": server.url}):
        for number in (1, 2):
            write(site.inbox / "d/e/a", b"version %d" % number)
            await site.until(count=number)
    assert files_in(server.directory) == {"d/e/a": b"version 2"}


@pytest.mark.parametrize(
    ("server", "temporary"),
    [
        pytest.param(partial(OpenSSH, "rename,posix-rename"), False, id="openssh-no-rename"),
        pytest.param(
            partial(OpenSSH, "rename,posix-rename,remove,stat,lstat,fstat,fsetstat,opendir"),
            False,
            id="openssh-upload-only",
        ),
        pytest.param(partial(PureFtpd, "--norename"), False, id="pure-ftpd-no-rename"),
        pytest.param(
            partial(PureFtpd, "--prohibitdotfileswrite"), "{name}.part", id="pure-ftpd-no-dot-files"
        ),
    ],
)
async def test_a_server_that_forbids_the_temporary_name_is_served_once_that_is_set(
    site, stack, server, temporary
):
    server = stack.enter_context(server())
    write(site.inbox / "d/a")
    sending = partial(site.watching, download=False, remote=remote_of(server))
    async with sending(send={"url": server.url}):
        await site.until(Kind.RETRY if temporary else Kind.OUTAGE, saying="set temporary = ")
    async with sending(send={"url": server.url, "temporary": temporary}):
        await site.until()
    assert {p: c for p, c in files_in(server.directory).items() if ".pump-" not in p} == {"d/a": b"content"}


async def test_a_listing_that_pure_ftpd_has_truncated_removes_nothing(site, stack):
    server = stack.enter_context(PureFtpd("--limitrecursion", "6:5"))
    for name in "abc":
        write(server.directory / name, mtime=OLD)
    source = {"poll": server.url, **QUICKLY}
    async with site.pump(source=source, remote=server.remote, operations=["create", "remove"]):
        await site.until(count=3)
        for number in range(20):
            write(server.directory / str(number))
        await site.until(Kind.ALARM, saying="truncated")
        await site.until(count=4)
    assert {*"abc"} <= snapshot(site.data).keys()


async def test_old_ssh_algorithms_are_used_only_by_choice(stack, connect):
    server = stack.enter_context(ProFtpdSftp("SFTPCiphers aes128-cbc"))
    write(server.directory / "a")
    with pytest.raises(UnavailableError, match=r'add "aes128-cbc" to the remote\'s ssh_algorithms'):
        await listing(connect(server.remote), server.url)
    assert list(await listing(connect(server.remote | {"ssh_algorithms": "aes128-cbc"}), server.url)) == ["a"]

"""Reaching PostgreSQL: TLS, libpq's forms of URL, and a server that is silent."""

import asyncio
from unittest import mock
from urllib.parse import quote

import psycopg
import pytest

from pump import Settings
from pump.errors import UnavailableError
from pump.journal import open_journal
from tests.servers.base import HOST, free_port
from tests.servers.postgresql import PASSWORD, PostgreSQL
from tests.servers.tls import Certificates


@pytest.fixture(scope="module")
def secure():
    with PostgreSQL(tls=True) as server, server.database() as database:
        yield database


@pytest.fixture
def remote(secure, tmp_path):
    files = secure.server.certificates
    (key := tmp_path / "key.pem").write_bytes(files.key.read_bytes())
    key.chmod(0o600)
    return {"url": secure.url, "ca": files.ca, "certificate": files.certificate, "key": key}


async def is_encrypted(tmp_path, url, remote=()):
    async with open_journal(Settings(state=tmp_path / "state", journal=url, remote=remote)) as journal:
        sql = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"
        [(encrypted,)] = await journal.database.run(lambda transaction: transaction.execute(sql))
    return encrypted


async def test_the_remotes_certificate_and_key_are_presented(secure, remote, tmp_path):
    assert await is_encrypted(tmp_path, secure.url, remote)
    with pytest.raises(UnavailableError, match="requires a valid client certificate"):
        await is_encrypted(tmp_path, secure.url, remote | {"certificate": None, "key": None})


@pytest.mark.parametrize("query", ["", "?sslmode=require", "?sslmode=prefer"])
async def test_a_server_that_the_remotes_ca_has_not_signed_is_refused(secure, remote, tmp_path, query):
    (other := tmp_path / "other").mkdir()
    with pytest.raises(UnavailableError, match="certificate verify failed"):
        await is_encrypted(tmp_path, secure.url + query, remote | {"ca": Certificates(other).ca})


async def test_a_server_with_another_name_or_without_tls_is_refused(secure, database, remote, tmp_path):
    misnamed = secure.url.replace(HOST, "db.example.org")
    with pytest.raises(UnavailableError, match="does not match host name"):
        await is_encrypted(
            tmp_path, f"{misnamed}?sslmode=require&hostaddr={HOST}", remote | {"url": misnamed}
        )
    with pytest.raises(UnavailableError, match="does not support SSL"):
        await is_encrypted(tmp_path, database.url, remote | {"url": database.url})


@pytest.mark.parametrize(
    "form",
    [
        "postgresql://pump@{host}:{closed},{host}:{port}/{name}",
        "postgresql:///{name}?host={directory}&port={port}&user=pump",
        "postgresql://pump@{quoted}:{port}/{name}",
    ],
)
async def test_each_of_libpqs_forms_of_url_reaches_the_server(database, tmp_path, form):
    server = database.server
    places = {"directory": server.home, "quoted": quote(str(server.home), safe=""), "host": HOST}
    url = form.format(closed=free_port(), port=server.port, name=database.name, **places)
    settings = Settings(state=tmp_path, journal=url, remote={"url": url, "password": PASSWORD})
    async with open_journal(settings) as journal:
        assert database.query("SELECT id FROM pump.journal") == [(journal.id,)]
    assert str(settings.journal) == url.partition("?")[0]


async def test_a_group_hears_of_a_silent_server_after_one_attempt(database, relay, tmp_path):
    link = relay(database.server.port)
    url = database.address(port=link.port) + "?connect_timeout=2"
    async with open_journal(Settings(state=tmp_path, journal=url)) as journal:
        link.cut()
        with pytest.raises(UnavailableError):
            await journal.store("book").read()
        link.silence()
        with mock.patch.object(psycopg.Connection, "connect", wraps=psycopg.Connection.connect) as connect:
            reads = [journal.store("book").read() for _ in range(5)]
            errors = await asyncio.gather(*reads, return_exceptions=True)
    assert all(isinstance(error, UnavailableError) and "timeout" in str(error) for error in errors)
    assert connect.call_count == 1

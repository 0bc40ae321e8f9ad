"""Fixtures that start real servers, each only when a test asks for it.

A server that starts in an instant is new for every test. A slow one is started once in each test
process, and a test takes a private part of it. The modules in `tests/servers` show how each is used.
"""

import contextlib
import functools
import importlib.metadata
import logging
import os

import pytest
import uvloop
from click.testing import CliRunner, Result

from tests.servers.mosquitto import Mosquitto
from tests.servers.nginx import Nginx
from tests.servers.openssh import OpenSSH
from tests.servers.postgresql import PostgreSQL
from tests.servers.rabbitmq import RabbitMQ
from tests.servers.relay import Relay
from tests.servers.s3 import S3
from tests.servers.tinyproxy import Tinyproxy
from tests.servers.vsftpd import Vsftpd


def pytest_asyncio_loop_factories():
    return {"uvloop": uvloop.new_event_loop}


def pytest_configure(config):
    config.addinivalue_line("markers", "rabbitmq: uses RabbitMQ (set for you, to select tests with -m)")
    # With either of these set, pytest writes a full diff for every failed comparison, which takes minutes
    # for large files. The conditions that `eventually` polls fail many times before they hold.
    for name in "CI", "BUILD_NUMBER":
        os.environ.pop(name, None)
    if importlib.metadata.version("click").startswith("8.1."):
        keep_stderr_apart()


def keep_stderr_apart():
    """Have click 8.1's results read as later ones do: `stdout` and `stderr` apart, and both in `output`."""
    CliRunner.__init__ = functools.partialmethod(CliRunner.__init__, mix_stderr=False)
    Result.output = property(lambda result: result.stdout + result.stderr)


def pytest_itemcollected(item):
    # A contract suite asks for its back end's fixture only when it runs, so its parameter counts too.
    if "rabbitmq" in item.fixturenames or "amqp" in item.nodeid:
        item.add_marker("rabbitmq")


@pytest.fixture(autouse=True)
def log_level():
    """A command that runs in the test's process sets pump's log level, which later tests must not inherit."""
    logger = logging.getLogger("pump")
    level = logger.level
    yield
    logger.setLevel(level)


@pytest.fixture
def stack():
    """Ends with the test: `stack.enter_context(Nginx())` gives a second origin."""
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture(scope="session")
def rabbitmq():
    with RabbitMQ() as server:
        yield server


@pytest.fixture
def vhost(rabbitmq):
    with rabbitmq.vhost() as vhost:
        yield vhost


@pytest.fixture
def mosquitto():
    with Mosquitto() as server:
        yield server


@pytest.fixture(scope="session")
def postgresql():
    with PostgreSQL() as server:
        yield server


@pytest.fixture
def database(postgresql):
    with postgresql.database() as database:
        yield database


@pytest.fixture(scope="session")
def s3():
    with S3() as server:
        yield server


@pytest.fixture
def bucket(s3):
    return s3.bucket()


@pytest.fixture
def nginx():
    with Nginx() as server:
        yield server


@pytest.fixture
def openssh():
    with OpenSSH() as server:
        yield server


@pytest.fixture
def vsftpd():
    with Vsftpd() as server:
        yield server


@pytest.fixture
def tinyproxy():
    with Tinyproxy() as server:
        yield server


@pytest.fixture
def relay(stack):
    """`relay(port, round_trip=0.05)` starts a relay to that port."""
    return lambda port, round_trip=0.0: stack.enter_context(Relay(port, round_trip))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Some tests log names that are not UTF-8, which a worker could not send to the main process."""
    report = yield
    report.sections = [(title, text.encode(errors="replace").decode()) for title, text in report.sections]
    return report

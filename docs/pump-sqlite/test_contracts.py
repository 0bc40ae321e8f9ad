"""The four adapters against pump's contract suites. Install this package, then run pytest here."""

import contextlib
import sqlite3
from urllib.parse import quote

import pytest
from pump_sqlite import FILES, DatabaseRemote
from pump_sqlite.broker import LogBroker
from pump_sqlite.source import URLS

from pump import Pump, Settings
from pump.extension import Publish, Queue
from pump.testing.contracts import BrokerContract, DestinationContract, SourceContract, TransferContract


class Database:
    """The far side of every adapter."""

    base = "sqlar://archive/"

    def __init__(self, file):
        self.file = file
        self.remote = {"url": self.base, "database": file}
        self.remotes = [self.remote]
        self.source = {"table": file, "every": "20ms"}
        self.send = {"url": self.base, "largest": "10MB"}

    def run(self, sql, *parameters):
        with contextlib.closing(sqlite3.connect(self.file)) as connection, connection:
            return connection.executescript(FILES + URLS).execute(sql, parameters).fetchall()

    def url(self, name):
        return self.base + quote(name)

    def put(self, name, content, mtime=1_700_000_000):
        self.run("REPLACE INTO files VALUES (?, ?, ?)", name, mtime, content)
        self.run("INSERT INTO urls VALUES (NULL, ?, ?)", self.base, name)

    def contents(self):
        return dict(self.run("SELECT name, data FROM files"))


@pytest.fixture
def place(tmp_path):
    return Database(tmp_path / "archive.db")


class TestTransfer(TransferContract):
    pass


class TestSource(SourceContract):
    @pytest.fixture
    def producer(self, place):
        return place


class TestDestination(DestinationContract):
    @pytest.fixture
    def receiver(self, place):
        return place


class TestBroker(BrokerContract):
    @pytest.fixture
    def broker(self, tmp_path):
        return LogBroker(Publish(url="sqlq://log"), DatabaseRemote(url="sqlq://log", database=tmp_path / "q"))

    @pytest.fixture
    def queue(self):
        return Queue(name="q", exchange="xpublic", topics=("v03.#",))


@pytest.mark.asyncio
async def test_a_file_passes_through_all_four(place, tmp_path):
    copy = Database(tmp_path / "copy.db")
    log = {"url": "sqlq://log", "exchange": "xpublic"}
    remotes = [
        place.remote,
        {"url": "sqlar://copy/", "database": copy.file},
        {"url": "sqlq://log", "database": tmp_path / "q"},
    ]
    flows = [
        {"name": "relay", "download": False, "source": place.source, "publish": log, "max_messages": 1},
        {
            "name": "copy",
            "directory": tmp_path / "data",
            "source": log | {"topics": "#"},
            "send": {"url": "sqlar://copy/"},
            "max_messages": 1,
        },
    ]
    async with Pump(Settings(state=tmp_path / "state", flow=flows, remote=remotes)) as pump:
        place.put("a/b", b"content")
        while not copy.contents():
            await pump.status()
    assert copy.contents() == {"a/b": b"content"}


def test_its_own_keys_are_checked(tmp_path):
    with pytest.raises(ValueError, match="largest"):
        Settings(
            state=tmp_path,
            flow={"name": "f", "directory": tmp_path, "send": {"url": "sqlar://a/", "largest": "big"}},
        )

"""Pump's own sources and destinations keep the contracts that it ships."""

import types

import pytest

from pump import PermanentError
from pump.testing import make_item
from pump.testing.contracts import DestinationContract, SourceContract
from pump.testing.contracts.flows import files_below
from tests.sources.support import write


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "far").mkdir()
    return tmp_path / "far"


class TestWatch(SourceContract):
    @pytest.fixture
    def producer(self, directory):
        source = {"watch": directory, "settle": "50ms"}
        return types.SimpleNamespace(
            source=source, remotes=[], put=lambda name, content: write(directory / name, content)
        )


class TestFileSend(DestinationContract):
    @pytest.fixture
    def receiver(self, directory):
        send = {"url": f"file://{directory}/"}
        return types.SimpleNamespace(send=send, remotes=[], contents=lambda: files_below(directory))


def test_a_made_item_describes_its_file_and_keeps_to_its_root(directory):
    item = make_item(write(directory / "a b/c", b"123"), root=directory)
    assert (item.size, item.local_path, item.url) == (3, "a b/c", "https://example.org/a%20b/c")
    item.path = directory / "d"
    assert item.local_path == "d"
    with pytest.raises(PermanentError, match="must stay within"):
        item.path = directory.parent / "e"

import gc
import subprocess
import sys
import weakref

import pytest

from pump import registry
from pump.config.endpoint import Endpoint
from pump.errors import PermanentError, SettingsError
from pump.transfer.clients import REMEMBERED


def test_no_library_is_loaded_before_it_is_needed():
    code = "import sys, pump.transfer; print({'aiohttp', 'asyncssh', 'aioftp', 'obstore'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


async def test_clients_and_throttles_are_shared_by_server_and_remote(connect):
    clients = connect({"url": "https://a.example/slow/", "connections": 2})
    urls = ["https://a.example/1", "https://a.example/2", "https://a.example/slow/1", "https://b.example/1"]
    one, two, slow, other = map(Endpoint.parse, urls)
    for find in (clients.get, clients.throttle):
        assert find(one) is find(two)
        assert len({find(one), find(slow), find(other)}) == 3
    assert (clients.throttle(one).connections, clients.throttle(slow).connections) == (64, 2)
    someone = clients.throttle(Endpoint.parse("https://someone@a.example/slow/1"))
    assert someone.controller is clients.throttle(slow).controller


async def test_ever_new_hosts_are_forgotten_but_not_one_that_is_in_use(connect):
    clients = connect()
    busy = Endpoint("https", "busy.example", 443)
    held = clients.throttle(busy)
    alive = weakref.WeakSet()
    for n in range(2 * REMEMBERED):
        endpoint = Endpoint("https", f"{n}.example", 443)
        alive.update([clients.get(endpoint), clients.throttle(endpoint)])
    gc.collect()
    assert len(alive) <= REMEMBERED
    assert clients.throttle(busy) is held


async def test_a_missing_library_names_its_extra(connect, monkeypatch):
    monkeypatch.setitem(sys.modules, "aioftp", None)
    with pytest.raises(SettingsError, match=r"\[ftp\]"):
        registry.TRANSFERS.get("ftps").require("ftps://")
    with pytest.raises(PermanentError, match=r"\[ftp\]"):
        connect().get(Endpoint("ftp", "a.example", 21))

import asyncio

import pytest

from pump.config.remote import Remotes, remote_model
from pump.transfer import Clients
from tests.servers.base import HOST
from tests.transfer.support import Scripted


@pytest.fixture(autouse=True)
def no_proxy_from_the_environment(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture
async def connect():
    """`connect({"url": ...}, ...)` gives the clients for these [[remote]] tables."""
    made = []

    def connect(*remotes):
        made.append(Clients(Remotes(remote_model(remote)(**remote) for remote in remotes)))
        return made[-1]

    yield connect
    for clients in made:
        await clients.close()


@pytest.fixture
async def scripted():
    listeners = []

    async def start(*answers):
        server = Scripted(answers)
        listeners.append(await asyncio.start_server(server.serve, HOST, 0))
        server.url = f"http://{HOST}:{listeners[-1].sockets[0].getsockname()[1]}/"
        return server

    yield start
    for listener in listeners:
        listener.close()

import contextlib

import pytest
from aiohttp import web

from tests.servers.base import HOST, free_port
from tests.servers.moto import Moto, isolate
from tests.sources.conftest import site

__all__ = ["site"]


@pytest.fixture(autouse=True)
def no_credentials_from_this_machine(monkeypatch):
    isolate(monkeypatch)


@pytest.fixture(scope="session")
def moto():
    with Moto() as server:
        yield server


@pytest.fixture
def sqs(moto, stack):
    return stack.enter_context(contextlib.closing(moto.queue()))


class StandIn:
    """A web server. `files` has bytes or a handler for each path, and `asked` all the requests so far."""

    def __init__(self, directory):
        self.port = free_port()
        self.url = f"http://{HOST}:{self.port}/"
        self.files = {}
        self.asked = []
        self.trouble = None  # a status for every answer
        self._copy = directory / str(self.port)
        self._copy.mkdir()

    async def handle(self, request):
        self.asked.append(request)
        found = self.files.get(request.path[1:])
        if self.trouble or found is None:
            return web.Response(status=self.trouble or 404)
        if isinstance(found, bytes):  # from a file, for ranges
            file = self._copy / str(hash(found))
            if not file.exists():
                file.write_bytes(found)
            return web.FileResponse(file)
        request["body"] = await request.read()
        answer = found(request)
        return answer if isinstance(answer, web.StreamResponse) else web.json_response(answer)

    def downloads(self):
        return [each.path[1:] for each in self.asked if each.headers.get("Range") != "bytes=0-0"]


@pytest.fixture
async def serve(tmp_path):
    async with contextlib.AsyncExitStack() as stack:

        async def start():
            server = StandIn(tmp_path)
            runner = web.ServerRunner(web.Server(server.handle), shutdown_timeout=0.1)
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            await web.TCPSite(runner, HOST, server.port).start()
            return server

        yield start


@pytest.fixture
async def server(serve):
    return await serve()

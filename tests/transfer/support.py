"""A sink in memory, and a scripted HTTP server for answers that nginx will not give."""

import asyncio

from pump.config.endpoint import Endpoint
from pump.routing.origins import Guard

OLD = 1_700_000_000
TRUSTED = Guard()


class Memory:
    def __init__(self, on_write=None):
        self.content = bytearray()
        self.version = None
        self.mtime = None
        self.starts = []
        self.on_write = on_write

    @property
    def offset(self):
        return len(self.content)

    async def start(self, *, offset, version, mtime, media_type=""):
        assert offset in (0, self.offset)
        del self.content[offset:]
        self.starts.append(offset)
        self.version, self.mtime = version, mtime

    async def write(self, chunk):
        self.content += chunk
        if self.on_write:
            action, self.on_write = self.on_write, None
            action()


async def fetch(clients, url, sink=None, guard=TRUSTED, **options):
    sink = sink or Memory()
    await clients.get(Endpoint.parse(url)).fetch(url, sink, guard, **options)
    return sink.content


async def listing(clients, url, recursive=True):
    entries = clients.get(Endpoint.parse(url)).list(url, recursive=recursive)
    return {entry.path: entry async for entry in entries}


async def chunks(*pieces):
    """An exception among the pieces is raised, and a function is awaited."""
    for piece in pieces:
        if isinstance(piece, Exception):
            raise piece
        if callable(piece):
            await piece()
        else:
            yield piece


def answer(status=200, body=b"", **headers):
    headers = {"Content_Length": len(body), **headers}
    lines = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())
    return f"HTTP/1.1 {status} X\r\n{lines}\r\n".encode() + body


class Scripted:
    """Gives its answers in turn. None hangs up instead, and one that says "close" hangs up afterwards."""

    def __init__(self, answers):
        self.answers = list(answers)
        self.requests = []

    async def serve(self, reader, writer):
        try:
            while True:
                self.requests.append((await reader.readuntil(b"\r\n\r\n")).decode())
                reply = self.answers.pop(0)
                writer.write(reply or b"")
                if reply is None or b"Connection: close" in reply:
                    break
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        finally:
            writer.close()

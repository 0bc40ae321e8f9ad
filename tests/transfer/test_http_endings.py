"""Bodies that end with their connection. Each event loop reports that end in its own way."""

import asyncio
import contextlib
import os
import socket
import ssl
import struct
import threading

import pytest
import trustme
import uvloop

from pump.config.remote import Remote, Remotes
from pump.errors import CutError
from pump.testing.contracts.transfers import RecordingSink, fetch
from pump.transfer import Clients
from tests.servers.base import HOST


class Slow(RecordingSink):
    async def write(self, chunk):
        await asyncio.sleep(0.005)
        await super().write(chunk)


def serve(listener, context, body, ending, heard):
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        connection = stack.enter_context(listener.accept()[0])
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if context:
            connection = stack.enter_context(context.wrap_socket(connection, server_side=True))
        connection.recv(4096)
        connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n" + body[:1])
        heard.wait(30)
        connection.sendall(body[1:])
        if ending == "reset":
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        elif ending == "close_notify":
            connection.unwrap()


@pytest.mark.parametrize("loop", [asyncio.SelectorEventLoop, uvloop.Loop], ids=["asyncio", "uvloop"])
@pytest.mark.parametrize("size", [1000, 2_000_000])
@pytest.mark.parametrize(
    ("scheme", "ending", "whole"),
    [
        ("http", "close", True),
        ("http", "reset", False),
        ("https", "close_notify", True),
        ("https", "close", False),
        ("https", "reset", False),
    ],
)
def test_only_an_orderly_end_completes_a_body_with_no_length(tmp_path, loop, size, scheme, ending, whole):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert(HOST).configure_cert(context)
    body, heard = os.urandom(size), threading.Event()

    def let_the_rest_come():
        heard.set()
        if size == 1000 and ending != "close_notify":
            server.join()  # so that the loop finds the last bytes and the end together

    async def download(url):
        clients = Clients(Remotes([Remote(url=url, ca=tmp_path / "ca.pem")]))
        try:
            return await fetch(clients, url, Slow(let_the_rest_come))
        finally:
            await clients.close()

    with socket.create_server((HOST, 0)) as listener, asyncio.Runner(loop_factory=loop) as runner:
        arguments = (listener, context if scheme == "https" else None, body, ending, heard)
        server = threading.Thread(target=serve, args=arguments)
        server.start()
        with contextlib.nullcontext() if whole else pytest.raises(CutError, match="broke off"):
            assert runner.run(download(f"{scheme}://{HOST}:{listener.getsockname()[1]}/")) == body
        server.join()

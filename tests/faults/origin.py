"""An HTTP origin that misbehaves on chosen paths, in ways that nginx cannot be made to.

    origin.faults["obs/a.txt"] = status(500)     # until it is deleted from `faults`
    origin.asked["obs/a.txt"]                    # how often

A fault is a function of the request and the file's true bytes.
"""

import contextlib
import os
import socket
import struct
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from tests.servers.base import HOST


class Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        self.name = unquote(self.path[1:])
        self.fault = self.server.faults.get(self.name)
        file = self.server.directory / self.name
        content = file.read_bytes() if file.is_file() else None
        self.server.asked[self.name] += 1
        if self.fault:
            self.fault(self, content)
        elif content is None:
            self.answer(b"no such file", 404)
        else:
            self.answer(content)

    def answer(self, body, code=200, length=None, **headers):
        self.send_response(code)
        for name, value in {"Content-Length": length or len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def wait_until_mended(self):
        while self.server.faults.get(self.name) is self.fault:
            time.sleep(0.25)  # hundreds of threads may wait here

    def log_message(self, *arguments):
        pass


class Origin(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, directory):
        super().__init__((HOST, 0), Request)
        self.directory = directory
        self.url = f"http://{HOST}:{self.server_port}/"
        self.faults = {}
        self.asked = Counter()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05], name="origin").start()
        return self

    def __exit__(self, *exception):
        self.faults.clear()
        self.shutdown()
        self.server_close()


def status(code, **headers):
    return lambda request, content: request.answer(b"<html>Sorry</html>", code, **headers)


def altered(change, **headers):
    """A complete, well-formed answer with other bytes."""
    return lambda request, content: request.answer(change(content), **headers)


def cut(request, content):
    request.answer(content[: len(content) // 2], length=len(content))
    request.close_connection = True


def stall(request, content):
    """Half of the file, and the rest when the fault is taken away."""
    request.answer(content[: len(content) // 2], length=len(content))
    request.wait_until_mended()
    request.wfile.write(content[len(content) // 2 :])


def mute(request, content):
    """No answer, even when the fault is taken away."""
    request.wait_until_mended()
    request.close_connection = True


def unframed(change=bytes, *, reset=False):
    """A body with no length, which ends with its connection."""

    def fault(request, content):
        request.wfile.write(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n" + change(content))
        request.close_connection = True
        if reset:
            request.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            os.close(request.connection.detach())

    return fault


def endless(block, headers=b""):
    """The same bytes again and again, until the client hangs up or the fault is taken away."""

    def fault(request, content):
        request.close_connection = True
        request.wfile.write(b"HTTP/1.1 200 OK\r\n" + headers + b"\r\n")
        while request.server.faults.get(request.name) is fault:
            request.wfile.write(block)

    return fault

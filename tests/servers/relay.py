"""A TCP relay that stands for a distant or failing link.

    with Relay(nginx.port, round_trip=0.05) as relay:
        relay.port                       # connect here instead
        relay.silence(); relay.resume()  # nothing passes, not even a close; then all of it does
        relay.cut()                      # reset the open connections, and accept new ones
        relay.stop(); relay.start()      # refuse connections in between

It runs as a process of its own, so that it works while the test blocks and takes none of its time.
"""

import asyncio
import collections
import socket
import struct
import sys

import uvloop

from tests.servers.base import HOST, PROJECT, Server, free_port, listening

BUFFER = 16 * 2**20


class Relay(Server):
    """The test's handle on the relay's process."""

    def __init__(self, target_port, round_trip=0.0):
        super().__init__()
        self._control_port = free_port()
        self._arguments = [self.port, self._control_port, target_port, round_trip]

    def command(self):
        return [sys.executable, "-m", __name__, *self._arguments]

    def options(self):
        return {"env": {"PYTHONPATH": str(PROJECT)}}

    def ready(self):
        return listening(self._control_port)

    def silence(self):
        self._order(b"silence")

    def resume(self):
        self._order(b"resume")

    def cut(self):
        self._order(b"cut")

    def _order(self, order):
        with socket.create_connection((HOST, self._control_port)) as control:
            control.sendall(order + b"\n")
            if not control.recv(1):
                raise RuntimeError(f"the relay failed:\n{self.log}")


class End(asyncio.Protocol):
    """One socket of a relayed connection. What it reads goes to its peer after the link's delay."""

    def __init__(self, link, peer=None):
        self.link = link
        self.peer = peer
        self.loop = asyncio.get_running_loop()
        self.held = collections.deque()  # (time due, bytes); empty bytes stand for the close
        self.held_bytes = 0
        self.timer = None
        self.full = False
        self.open_at = self.loop.time() + (0 if peer else 2 * link.delay)  # TCP's own handshake

    def connection_made(self, transport):
        self.transport = transport
        self.link.ends.add(self)
        if self.peer is None:
            self.connecting = self.loop.create_task(self.connect())

    async def connect(self):
        await asyncio.sleep(3 * self.link.delay)  # the server accepts at the handshake's third step
        try:
            _, self.peer = await self.loop.create_connection(
                lambda: End(self.link, self), HOST, self.link.target_port
            )
        except OSError:
            self.reset()
            self.link.ends.discard(self)
        else:
            self.forward()

    def data_received(self, data):
        self.held.append((max(self.loop.time(), self.open_at) + self.link.delay, data))
        self.held_bytes += len(data)
        if self.held_bytes > BUFFER:
            self.transport.pause_reading()
        if self.timer is None:
            self.forward()

    def connection_lost(self, error):
        self.data_received(b"")
        if self.peer is not None:
            self.resume_writing()

    def pause_writing(self):
        self.full = True

    def resume_writing(self):
        self.full = False
        self.peer.forward()

    def forward(self):
        if self.timer is not None:
            self.timer.cancel()
            self.timer = None
        while self.held and self.peer is not None and not (self.link.silent or self.peer.full):
            due, data = self.held[0]
            if due - self.loop.time() > 0.0005:  # the loop's clock counts milliseconds
                self.timer = self.loop.call_at(due, self.forward)
                break
            self.held.popleft()
            self.held_bytes -= len(data)
            self.deliver(data)
        if self.held_bytes <= BUFFER and not self.transport.is_closing():
            self.transport.resume_reading()

    def deliver(self, data):
        if not data:
            self.peer.transport.close()
            self.link.ends.discard(self)
        elif not self.peer.transport.is_closing():
            self.peer.transport.write(data)

    def reset(self):
        self.held.clear()
        if not self.transport.is_closing():
            linger = struct.pack("ii", 1, 0)
            self.transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
            self.transport.abort()


class Link:
    """What the relay's connections have in common."""

    def __init__(self, target_port, round_trip):
        self.target_port = target_port
        self.delay = round_trip / 2
        self.silent = False
        self.ends = set()

    async def obey(self, reader, writer):
        order = (await reader.readline()).strip()
        if order == b"cut":
            for end in list(self.ends):
                end.reset()
        elif order:
            self.silent = order == b"silence"
            for end in list(self.ends):
                end.forward()
        writer.write(b"\n")
        writer.close()

    async def serve(self, port, control_port):
        relay = await asyncio.get_running_loop().create_server(lambda: End(self), HOST, port, backlog=1024)
        async with relay, await asyncio.start_server(self.obey, HOST, control_port):
            await relay.serve_forever()


if __name__ == "__main__":
    port, control_port, target_port = map(int, sys.argv[1:4])
    uvloop.run(Link(target_port, float(sys.argv[4])).serve(port, control_port))

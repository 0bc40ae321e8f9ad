"""Messages far beyond the limit, on real brokers."""

import json
import re
import tracemalloc
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from paho.mqtt.properties import VariableByteIntegers

from pump.announcement import Message, decode
from pump.brokers.base import Queue
from pump.errors import PermanentError
from pump.testing.contracts.brokers import publish, receive
from tests.brokers.conftest import broker_at
from tests.faults.brokers import Amqp, Mqtt
from tests.faults.rig import Rig
from tests.servers.base import HOST
from tests.support import feed

HUGE = 60_000_000


def peak_memory(pump):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pump.child.pid}/status").read_text())[1]) * 1024


@pytest.mark.parametrize("kind", ["amqp", "mqtt"])
def test_an_oversized_message_is_never_held_or_stored_whole(tmp_path, origin, stack, request, kind):
    server = request.getfixturevalue("vhost" if kind == "amqp" else "mosquitto")
    broker = Amqp(server) if kind == "amqp" else stack.enter_context(Mqtt(server))
    rig = Rig(tmp_path / "pump", broker, origin, stack)
    pump = rig.start()
    rig.arrived([rig.post("before", b"everything is imported by now")])
    before = peak_memory(pump)

    # Its start alone would be a good announcement.
    start = feed.v03(rig.write("never", b"wanted"), origin.url)
    broker.publish([start._replace(body=start.body.ljust(HUGE))])
    rig.arrived([rig.post("behind", b"goes on")])
    assert peak_memory(pump) - before < HUGE / 2
    assert sum(file.stat().st_size for file in (rig.directory / "state").iterdir()) < HUGE / 10

    pump.eventually(lambda: len(rig.unfinished()) == 1)  # the file behind it ends just after it has arrived
    [first] = rig.unfinished()
    rig.command("retry", "now")
    pump.eventually(lambda: [item["id"] for item in rig.unfinished()] > [first["id"]])
    [dead] = rig.finish(dead=1)
    assert f"{HUGE:,} bytes" in dead["error"]
    assert json.loads(dead["message"])["relPath"] == "never"


async def test_an_oversized_websocket_frame_is_not_held_whole():
    """Against a mock, since Mosquitto sends long frames too slowly."""
    packet = b"\x32" + VariableByteIntegers.encode(HUGE + 5) + b"\0\1t\0\1" + bytes(HUGE)

    async def broker(request):
        socket = web.WebSocketResponse(protocols=["mqtt"])
        await socket.prepare(request)
        await socket.receive()
        await socket.send_bytes(b"\x20\2\1\0")
        await socket.ping()
        request.transport.write(b"\x82\x7f" + len(packet).to_bytes(8))
        request.transport.write(packet)
        await socket.receive()
        return socket

    application = web.Application()
    application.router.add_get("/mqtt", broker)
    async with TestServer(application, host=HOST) as server:
        url, queue = f"ws://{HOST}:{server.port}", Queue(name="q", exchange=None, topics=())
        tracemalloc.start()
        try:
            async with broker_at(url, "3.1.1").subscribe(queue) as subscription:
                [message] = await receive(subscription, 1, ack=False)
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert message.size == HUGE
    assert peak < HUGE / 2


async def test_mqtt_properties_count_towards_the_limit(mosquitto):
    broker, good = broker_at(mosquitto.url), Message(b"x" * 2**20, ("v03",))
    swollen = Message(b"{}", ("v03",), {f"h{number}": "x" * 60_000 for number in range(50)})
    async with broker.subscribe(Queue(name="q", exchange="xpublic", topics=("#",))) as subscription:
        await publish(broker, [swollen, good])
        first, second = await receive(subscription, 2)
    assert (first.headers, second) == ({}, good)
    with pytest.raises(PermanentError, match=r"has 3,000,\d+ bytes"):
        decode(first)

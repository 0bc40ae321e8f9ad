"""Brokers that die, block, forget or go silent."""

import contextlib
import select
import shutil
import socket
import socketserver
import struct
import threading

from tests.faults.origin import stall
from tests.faults.rig import QUEUE
from tests.servers.base import HOST
from tests.servers.rabbitmq import EVERYTHING
from tests.support.waiting import eventually

LARGE = 1_500_000
QUEUE_BIND = struct.pack(">HH", 50, 20)


def impatient(*links):
    """The default deadline is 30 s."""
    return "".join(f'[[remote]]\nurl = "amqp://{HOST}:{link.port}"\ntimeout = "2s"\n' for link in links)


def stalled_files(rig, count):
    files = rig.write_many(count, LARGE, "stalled")
    rig.origin.faults |= {file.rel_path: stall for file in files}
    rig.offer(files)
    rig.pump.eventually(lambda: len(rig.temporary_files()) == count)
    return files


def test_a_killed_broker_loses_nothing(rig, origin, vhost, rabbitmq):
    """It dies with a backlog in the queue, deliveries unacked, and files still to be republished."""
    pump = rig.start(before=["Stuck"], flow="batch = 10")
    stalled = stalled_files(rig, 3)
    (rig.directory / "stuck").touch()
    rig.offer(rig.write_many(300))
    pump.eventually((rig.directory / "entered").exists)
    assert vhost.depth(QUEUE) > 100
    rabbitmq.kill()
    try:
        (rig.directory / "stuck").unlink()
        origin.faults.clear()
        rig.arrived(stalled)
    finally:
        rabbitmq.start()
    rig.finish()
    assert "main: disconnected" in pump.log
    assert set(origin.asked.values()) == {1}


def test_a_memory_alarm_only_delays_republishing(rig, origin, rabbitmq):
    pump = rig.start()
    rig.post("before", b"the output is connected")
    rig.settle()
    files = stalled_files(rig, 3)
    with rabbitmq.memory_alarm():
        origin.faults.clear()
        pump.eventually(lambda: not rig.checker.unhooked())
        pump.wait_for_log("WARNING .*the broker is blocking publishers: low on memory")
        assert [(item["state"], item["attempts"]) for item in rig.unfinished()] == [("waiting", 0)] * len(
            files
        )
        assert len(rig.broker.republished()) == 1
    rig.finish()
    assert len(rig.broker.republished()) == 1 + len(files) + 1


def test_links_that_are_reset_or_go_silent_lose_nothing(rig, origin, vhost, rabbitmq, relay):
    source, output = relay(rabbitmq.port), relay(rabbitmq.port)
    pump = rig.start(
        source=vhost.address(port=source.port),
        output=vhost.address(port=output.port),
        top=impatient(source, output),
    )
    rig.post("before", b"the output is connected")
    rig.settle()
    stalled_files(rig, 3)
    rig.offer(rig.write_many(200, folder="reset"))
    source.cut()
    pump.eventually(lambda: pump.log.count("main: connected") > 1)

    losses = pump.log.count("main: disconnected")
    source.silence()
    output.silence()
    rig.offer(rig.write_many(20, folder="silence"))
    origin.faults.clear()
    pump.wait_for_log(r"WARNING main: retry .*\[publish ")
    pump.eventually(lambda: pump.log.count("main: disconnected") > losses)
    # Only new connections get through, so what the old ones held is never delivered.
    for link in source, output:
        link.kill()
        link.start()
    rig.finish()
    assert set(origin.asked.values()) == {1}


def test_only_the_publish_is_repeated_when_the_output_was_away(rig, origin, vhost, rabbitmq, relay):
    output = relay(rabbitmq.port)
    output.stop()
    pump = rig.start(output=vhost.address(port=output.port))
    files = rig.offer(rig.write_many(20))
    pump.eventually(lambda: sum(item["step"].startswith("publish") for item in rig.unfinished()) == 20)
    pump.kill()

    output.start()
    output.silence()
    pump.start()
    pump.eventually(lambda: any(item["next_try"] is None for item in rig.unfinished()))
    pump.kill()  # in the middle of a retried publish

    output.resume()
    pump.start()
    rig.finish()
    assert set(origin.asked.values()) == {1}
    assert len(rig.checker.hooked()) == len(files) + 1


def test_acks_do_not_wait_for_downloads_and_a_deleted_queue_is_made_again(rig, origin, vhost):
    """So no consumer timeout can strike, and the journal alone brings what was accepted."""
    pump = rig.start()
    stalled_files(rig, 3)
    rig.arrived([rig.post("later", b"by now the first three have been acked")])
    pump.kill()
    eventually(lambda: not vhost.consumers(QUEUE))
    assert vhost.depth(QUEUE) <= 1
    pump.start()
    pump.eventually(lambda: pump.log.count("main: connected") == 2)
    vhost.delete_queue(QUEUE)
    pump.wait_for_log(f'WARNING main: queue lost .*"{QUEUE}"')
    origin.faults.clear()
    rig.finish()


def test_the_backlog_outlasts_a_change_of_topics_and_the_loss_of_the_state(rig, vhost):
    pump = rig.start()
    assert pump.stop() == 0
    rig.offer(rig.write_many(100, folder="first"))
    pump.settings.write_text(
        pump.settings.read_text().replace("queue =", 'topics = "v03.afterwards"\nqueue =')
    )
    pump.start()
    rig.settle()
    assert vhost.bindings(QUEUE) == {("xpublic", "v03.afterwards")}
    assert pump.stop() == 0

    rig.offer([rig.write(f"afterwards/{number}", b"kept") for number in range(100)])
    shutil.rmtree(rig.directory / "state")
    pump.start()
    rig.finish()


class CutAtFirstBind(socketserver.BaseRequestHandler):
    def handle(self):
        with contextlib.suppress(ConnectionError), socket.create_connection(self.server.broker) as broker:
            peers = {self.request: broker, broker: self.request}
            while data := (end := select.select(peers, [], [])[0][0]).recv(65536):
                if data[7:11] == QUEUE_BIND and not self.server.cut:
                    self.server.cut = True
                    return
                peers[end].sendall(data)


def test_a_cut_between_declaring_and_binding_is_mended_and_shows_no_password(rig, vhost, rabbitmq, stack):
    link = stack.enter_context(socketserver.ThreadingTCPServer((HOST, 0), CutAtFirstBind))
    link.broker, link.cut = (HOST, rabbitmq.port), False
    threading.Thread(target=link.serve_forever, args=[0.05]).start()
    stack.callback(link.shutdown)
    rabbitmq.api("PUT", "users/awkward", {"password": "p/a?s#s@%3F", "tags": ""})
    rabbitmq.api("PUT", f"permissions/{vhost.name}/awkward", EVERYTHING)
    url = vhost.address(user="awkward", password=None, port=link.server_address[1])
    pump = rig.start(source=url, top=f'[[remote]]\nurl = "{url}"\npassword = "p/a?s#s@%3F"')
    rig.finish()
    assert link.cut
    assert "main: disconnected" in pump.log and "queue lost" not in pump.log
    assert "p/a" not in pump.log and "p%2Fa" not in pump.log and rabbitmq.password not in pump.log

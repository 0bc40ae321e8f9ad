"""Brokers that die, block, forget or go silent."""

import os
import shutil

from tests.faults.origin import stall
from tests.faults.rig import QUEUE, STOPPED
from tests.servers.base import HOST
from tests.support.waiting import eventually

LARGE = 1_500_000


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
        assert [item["state"] for item in rig.unfinished()] == ["waiting"] * len(files)
        assert len(rig.broker.republished()) == 1
    rig.finish()
    assert len(rig.broker.republished()) == 1 + len(files) + 1


def test_a_deleted_queue_is_reported_and_made_again(rig, origin, vhost):
    pump = rig.start()
    stalled_files(rig, 3)
    vhost.delete_queue(QUEUE)
    pump.wait_for_log(f'WARNING main: queue lost .*"{QUEUE}"')
    origin.faults.clear()
    rig.finish()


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


def test_sigterm_ends_pump_in_time_when_both_links_are_silent(rig, vhost, rabbitmq, relay):
    link = relay(rabbitmq.port)
    pump = rig.start(source=vhost.address(port=link.port), output=vhost.address(port=link.port))
    rig.post("before", b"the output is connected")
    rig.settle()
    stalled_files(rig, 1)
    link.silence()
    rig.origin.faults.clear()
    pump.eventually(lambda: not rig.checker.unhooked())
    assert pump.stop(STOPPED) == 0
    link.kill()
    link.start()
    pump.start()
    rig.finish()


def test_messages_are_acked_while_their_downloads_still_run(rig, origin, vhost):
    """So no consumer timeout can strike, and the journal alone brings the files."""
    pump = rig.start()
    stalled_files(rig, 3)
    rig.arrived([rig.post("later", b"acks leave in order")])
    pump.kill()
    eventually(lambda: not vhost.consumers(QUEUE))
    assert vhost.depth(QUEUE) == 0
    origin.faults.clear()
    pump.start()
    rig.finish()


def test_a_named_queue_keeps_the_backlog_even_if_the_state_is_lost(rig):
    pump = rig.start()
    rig.post("before", os.urandom(100))
    rig.settle()
    assert pump.stop() == 0
    rig.offer(rig.write_many(100))
    shutil.rmtree(rig.directory / "state")
    pump.start()
    rig.finish()

import asyncio
import contextlib
from dataclasses import replace

import pytest
from aiohttp import web

from pump import Kind, Settings
from pump.announcement import Message
from pump.brokers import open_broker
from pump.brokers.base import Queue
from pump.config.brokers import BrokerSettings
from pump.config.remote import Remotes, S3Remote
from pump.errors import PumpError, UnavailableError
from pump.service.checks.connectivity import try_servers
from pump.testing.contracts import BrokerContract
from pump.testing.contracts.brokers import numbered, publish, receive
from tests.announcement import notices
from tests.support.waiting import eventually_async


def broker_for(remote):
    return open_broker(BrokerSettings(url=remote["url"]), Remotes([S3Remote(**remote)]))


@pytest.fixture
def broker(sqs):
    return broker_for(sqs.remote)


@pytest.fixture
def queue():
    return Queue(name="unused", exchange=None, topics=("#",))


class TestContract(BrokerContract):
    """Pump neither creates a queue on SQS nor binds it, so three promises take another form."""

    async def test_the_queue_collects_while_nobody_is_connected(self, broker, queue):
        await publish(broker, numbered(30))
        async with broker.subscribe(queue) as subscription:
            assert (subscription.created, await subscription.backlog()) == (False, 30)
            assert await receive(subscription, 30) == numbered(30)

    async def test_a_temporary_queue_leaves_nothing(self, broker, queue):
        await publish(broker, numbered(1))
        async with broker.subscribe(replace(queue, temporary=True)) as subscription:
            with pytest.raises(PumpError, match="cannot be tapped"):
                await subscription.take(1)
            assert await subscription.backlog() == 1

    async def test_a_publish_that_nobody_wants_succeeds(self, moto, queue):
        with contextlib.closing(moto.queue(suffix=".fifo")) as fifo:
            sent = [Message("é".encode(), ("other", "a b"), {"sum": "d,1"})] * 2
            await publish(broker := broker_for(fifo.remote), sent)
            async with broker.subscribe(queue) as subscription:
                assert await receive(subscription, 2) == sent


async def test_only_an_ack_deletes(broker, queue, sqs):
    sqs.send({}, {})
    async with broker.subscribe(queue) as subscription:
        await receive(subscription, 2, ack=False)
        assert sqs.count() == 2
        await subscription.ack()
        assert sqs.count() == 0


async def test_a_queue_that_cannot_be_used_says_why(sqs, tmp_path):
    async def answer(url, remote):
        flow = {"name": "f", "directory": tmp_path / "data", "source": {"url": url}}
        settings = Settings(state=tmp_path / "state", flow=flow, remote=remote | {"url": url})
        [error] = (await try_servers(settings, settings.flow)).values()
        return error

    place = {"endpoint": sqs.remote["endpoint"]}
    assert await answer(sqs.url, sqs.remote) is None
    assert "NonExistentQueue" in await answer(f"{sqs.url}x", sqs.remote)
    assert "needs a [[remote]] with access_key" in await answer(sqs.url, place)
    assert "Unable to locate credentials" in await answer(sqs.url, place | {"aws_credentials": True})
    assert "(other) could not be found" in await answer(sqs.url, place | {"aws_credentials": "other"})


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"url": "sqs://name"}, "write the queue's URL"),
        ({"url": "sqs://h/1/q", "topics": "a"}, "not for SQS"),
    ],
)
def test_settings_that_cannot_work_are_refused(table, cause):
    with pytest.raises(ValueError, match=cause):
        BrokerSettings(**table)


@pytest.fixture(params=["settings", "environment", "profile"])
def login(request, monkeypatch, tmp_path):
    """The keys of a remote that has the temporary key ASIA1, by each way of giving it."""
    keys = {"aws_access_key_id": "ASIA1", "aws_secret_access_key": "SECRET", "aws_session_token": "TOKEN"}
    if request.param == "settings":
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "other")
        return {"access_key": "ASIA1", "secret_key": "SECRET", "session_token": "TOKEN"}
    if request.param == "environment":
        for name, value in keys.items():
            monkeypatch.setenv(name.upper(), value)
        return {"aws_credentials": True}
    (tmp_path / "credentials").write_text("[feed]\n" + "".join(f"{k} = {v}\n" for k, v in keys.items()))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    return {"aws_credentials": "feed"}


async def test_sqs_is_asked_with_the_session_token_in_the_queues_region(server, login, queue):
    refusal = {"__type": "com.amazonaws.sqs#ExpiredToken", "message": "x-amz-security-token:TOKEN"}
    server.files[""] = lambda _: web.json_response(refusal, status=403)
    broker = broker_for({"url": "sqs://sqs.eu-west-2.amazonaws.com/1/q", "endpoint": server.url} | login)
    with pytest.raises(UnavailableError, match=r"refused the request: ExpiredToken$"):
        async with broker.subscribe(queue):
            pass
    headers = server.asked[0].headers
    assert headers["X-Amz-Security-Token"] == "TOKEN"
    assert "Credential=ASIA1/" in headers["Authorization"] and "/eu-west-2/sqs/" in headers["Authorization"]


async def test_s3_is_asked_with_the_session_token(site, server, login):
    server.files["bucket/a"] = b"content"
    async with site.pump(remote={"url": "s3://bucket", "endpoint": server.url} | login) as pump:
        await pump.announce("s3://bucket/a")
        await site.until()
    headers = server.asked[0].headers
    assert headers["X-Amz-Security-Token"] == "TOKEN"
    assert "Credential=ASIA1/" in headers["Authorization"] and "/s3/" in headers["Authorization"]


async def test_s3_without_the_usual_credentials_says_so_and_asks_nothing(site, server):
    remote = {"url": "s3://bucket", "endpoint": server.url, "aws_credentials": True}
    async with site.pump(remote=remote) as pump:
        await pump.announce("s3://bucket/a")
        await eventually_async(lambda: any("credentials were not found" in e.detail for e in site.events))
    assert not server.asked


async def test_a_message_with_more_files_than_a_batch_is_deleted_after_the_last(site, server, sqs):
    class Gate:
        opened = asyncio.Event()

        async def after_accept(self, item):
            await self.opened.wait()

    names = [f"{number:02}" for number in range(30)]
    server.files |= {f"bucket/{name}": b"content" for name in names}
    sqs.send(notices.s3_event(*names, bucket="bucket"))
    remotes = [sqs.remote, {"url": "s3://bucket", "endpoint": server.url}]
    flow = {"source": {"url": sqs.url, "map": "s3-event"}, "batch": 2, "spool": 4}
    async with site.pump(Gate(), remote=remotes, **flow):
        await site.until(Kind.ACCEPTED, 4)
        assert sqs.count() == 1
    Gate.opened.set()
    async with site.pump(remote=remotes, **flow):
        await site.until_holding(dict.fromkeys(names, b"content"))
        await eventually_async(lambda: sqs.count() == 0)
    assert sorted(server.downloads()) == sorted(server.files)

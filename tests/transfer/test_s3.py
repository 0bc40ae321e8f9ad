import asyncio
import re

import pytest

from pump.config.endpoint import Endpoint
from pump.errors import BusyError, PermanentError, ServerError, UnavailableError
from pump.testing.contracts.transfers import fetch
from pump.transfer.s3.bucket import S3RefusedError
from pump.transfer.s3.parts import PART
from tests.servers.base import HOST
from tests.support.waiting import eventually_async
from tests.transfer.support import answer, chunks

OBJECT = answer(200, b"a", ETag='"1"', Last_Modified="Tue, 14 Nov 2023 12:00:00 GMT")


@pytest.mark.parametrize("keys", [{}, {"access_key": "declared", "secret_key": "secret"}])
async def test_only_the_remote_decides_on_keys_and_server(scripted, connect, monkeypatch, keys):
    server, other = await scripted(OBJECT), await scripted(OBJECT)
    for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN"):
        monkeypatch.setenv(f"AWS_{name}", "environment")
    for name in ("ENDPOINT", "ENDPOINT_URL", "ENDPOINT_URL_S3", "METADATA_ENDPOINT"):
        monkeypatch.setenv(f"AWS_{name}", other.url)
    assert (
        await fetch(connect({"url": "s3://bucket", "endpoint": server.url, **keys}), "s3://bucket/a") == b"a"
    )
    assert "environment" not in server.requests[0]
    assert ("credential=declared" in server.requests[0].lower()) == bool(keys)
    assert other.requests == []


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (answer(403, b"<Code>AccessDenied</Code>"), S3RefusedError),
        (answer(500), ServerError),
        (answer(503, b"<Code>SlowDown</Code>"), BusyError),
        (answer(400, b"<Code>AuthorizationHeaderMalformed</Code>"), UnavailableError),
        (answer(301), UnavailableError),
    ],
)
async def test_each_failure_says_what_the_caller_should_do(scripted, connect, reply, kind):
    server = await scripted(reply)
    with pytest.raises(kind) as raised:
        await fetch(connect({"url": "s3://bucket", "endpoint": server.url}), "s3://bucket/redirect")
    assert type(raised.value) is kind


@pytest.mark.parametrize("key", ["a//b", "a/../b", "caf%E9", "a%0Ab"])
async def test_a_key_that_cannot_be_carried_is_refused(scripted, connect, key):
    server = await scripted()
    with pytest.raises(PermanentError, match="S3 key"):
        await fetch(connect({"url": "s3://bucket", "endpoint": server.url}), f"s3://bucket/{key}")


@pytest.mark.parametrize("ending", [OSError, asyncio.CancelledError])
async def test_an_upload_in_parts_that_ends_early_leaves_no_parts(bucket, connect, ending):
    s3 = bucket.server
    keys = {"access_key": s3.access_key, "secret_key": s3.secret_key}
    clients = connect({"url": bucket.url, "endpoint": s3.endpoint, **keys})

    async def open_uploads():
        folder = f"http://{HOST}:{s3._ports['filer.port']}/buckets/{bucket.name}/.uploads/"
        return set(re.findall(rb"/\.uploads/(\w+)", await fetch(clients, folder)))

    async def end():
        assert await open_uploads()
        if ending is OSError:
            raise OSError
        task.cancel()
        await asyncio.sleep(0)

    async def none_is_open():
        return not await open_uploads()

    client = clients.get(Endpoint.parse(bucket.url))
    task = asyncio.create_task(
        client.upload(bucket.url + "a", chunks(bytes(PART + 1), end, b"a", b"b"), mtime=None)
    )
    with pytest.raises(ending):
        await task
    await eventually_async(none_is_open)
    assert bucket.store.list().collect() == []

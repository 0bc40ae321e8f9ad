"""S3's requests: how they are signed and counted, and what becomes of refused keys."""

import asyncio
import hashlib
import os
import tracemalloc
from urllib.parse import parse_qsl, quote

import pytest
from aiohttp import web
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.utils import percent_encode

from pump import Kind
from pump.config.endpoint import Endpoint
from pump.connections import logins
from pump.errors import BusyError, CutError, ServerError, TransientError, UnavailableError
from pump.flow.steps.outgoing import OutgoingFile
from pump.transfer import Clients
from pump.transfer.limits.controller import Controller
from pump.transfer.s3 import parts
from tests.servers.base import HOST, free_port
from tests.sources.support import Site, write
from tests.support.waiting import eventually_async
from tests.transfer.support import answer

URL = "s3://bucket/a"


class Imitation:
    """Takes uploads as S3 does, and keeps only their digests. `refuse` may answer a request itself."""

    def __init__(self):
        self.requests, self.digests, self.port = [], {}, free_port()
        self.refuse = lambda request: None
        self.remote = {"url": "s3://bucket", "endpoint": f"http://{HOST}:{self.port}"}
        self.remote |= {"access_key": "id", "secret_key": "secret"}

    async def answer(self, request):
        self.requests.append(request.method)
        if (refusal := self.refuse(request)) not in (None, False):
            return await refusal if asyncio.iscoroutine(refusal) else refusal
        if request.method == "PUT":
            digest = hashlib.sha256()
            async for chunk in request.content.iter_any():
                digest.update(chunk)
            if digest.hexdigest() != request.headers["x-amz-content-sha256"]:
                return error(400, "XAmzContentSHA256Mismatch")
            self.digests[int(request.query.get("partNumber", 0))] = digest.digest()
            return web.Response(headers={"ETag": '"1"'})
        root = f"{'Initiate' if 'uploads' in request.query else 'Complete'}MultipartUploadResult"
        return web.Response(
            text=f' \n<?xml version="1.0"?><{root} xmlns="s3"><UploadId>u</UploadId></{root}>'
        )


def error(status, code):
    return web.Response(status=status, text=f"<Error><Code>{code}</Code></Error>")


@pytest.fixture
async def server():
    imitation = Imitation()
    runner = web.ServerRunner(web.Server(imitation.answer, access_log=None), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, HOST, imitation.port).start()
    yield imitation
    await runner.cleanup()


async def send(clients, path):
    place = Endpoint.parse(URL)
    file = OutgoingFile(str(path), None, throttle := clients.throttle(place), is_logged_in=False)
    try:
        async with throttle:
            await clients.get(place).upload(URL, file, mtime=None)
    finally:
        file.close()


@pytest.mark.parametrize(
    "key", ["a b+c", "a%20b%", "~a*(b)!", "é/日本", "a&b;c=d?e#f", "X:Y@Z,$'", " a./..b "]
)
async def test_the_path_and_signature_that_arrive_are_those_of_amazons_own_library(scripted, connect, key):
    server = await scripted(answer(204), answer(200, b"<ListBucketResult/>"))
    keys = {"access_key": "id", "secret_key": "secret", "session_token": "token"}
    clients = connect({"url": "s3://bucket", "endpoint": server.url, "region": "eu-west-1", **keys})
    client, url = clients.get(Endpoint.parse(URL)), f"s3://bucket/{quote(key)}"
    await client.remove(url)
    await client.find(url)
    queries = {}, {"prefix": key, "max-keys": "1", "encoding-type": "url", "list-type": "2"}
    paths = f"bucket/{percent_encode(key, safe='/~')}", "bucket"
    for sent, path, query in zip(server.requests, paths, queries, strict=True):
        first, *lines = sent.strip().split("\r\n")
        (method, target, _), headers = first.split(), dict(line.split(": ", 1) for line in lines)
        assert target.partition("?")[0] == f"/{path}"
        assert dict(parse_qsl(target.partition("?")[2])) == query
        signed = {name: value for name, value in headers.items() if name.startswith(("x-amz-", "Host"))}
        request = AWSRequest(method, server.url + path, signed, params=query)
        request.context["timestamp"] = headers["x-amz-date"]
        signer = S3SigV4Auth(Credentials(*keys.values()), "s3", "eu-west-1")
        text = signer.string_to_sign(request, signer.canonical_request(request))
        assert headers["Authorization"].endswith(f"Signature={signer.signature(text, request)}")


async def test_each_part_counts_against_the_rate_and_none_is_kept_in_memory(
    server, connect, tmp_path, monkeypatch
):
    turns, keep_to_rate = [], Controller.keep_to_rate
    monkeypatch.setattr(Controller, "keep_to_rate", lambda self: turns.append(self) or keep_to_rate(self))
    content = os.urandom(2 * parts.PART + 5)
    path, clients = write(tmp_path / "a", content), connect(server.remote)
    clients.get(Endpoint.parse(URL))
    tracemalloc.start()
    try:
        await send(clients, path)
        assert tracemalloc.get_traced_memory()[1] < parts.PART
    finally:
        tracemalloc.stop()
    assert server.requests == ["POST", "PUT", "PUT", "PUT", "POST"]
    assert len(turns) == 4  # the first request has its slot's
    pieces = (content[start : start + parts.PART] for start in range(0, len(content), parts.PART))
    assert server.digests == {n: hashlib.sha256(piece).digest() for n, piece in enumerate(pieces, start=1)}


async def test_a_file_that_shrinks_before_its_second_reading_is_not_stored(
    server, connect, tmp_path, monkeypatch
):
    async def shrunk(self, offset, size):
        os.truncate(path, 10)
        return await read_again(self, offset, size)

    path, read_again = write(tmp_path / "a", bytes(100_000)), OutgoingFile.read_again
    monkeypatch.setattr(OutgoingFile, "read_again", shrunk)
    with pytest.raises(TransientError, match="changed while it was being sent") as raised:
        await send(connect(server.remote), path)
    assert (raised.type, server.digests) == (TransientError, {})


async def test_an_error_that_comes_with_status_200_fails_the_upload(server, connect, tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "PART", 100)
    monkeypatch.setattr("pump.retry.FIRST_DELAY", 0.01)
    server.refuse = lambda request: (
        request.method == "POST" and "uploadId" in request.query and error(200, "InternalError")
    )
    with pytest.raises(ServerError, match="InternalError"):
        await send(connect(server.remote), write(tmp_path / "a", bytes(150)))
    assert server.requests[-1] == "DELETE"


async def test_only_the_part_that_gets_a_500_is_sent_again(server, connect, tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "PART", 100)
    monkeypatch.setattr("pump.retry.FIRST_DELAY", 0.01)
    server.refuse = lambda request: len(server.requests) == 2 and error(500, "InternalError")
    await send(connect(server.remote), write(tmp_path / "a", bytes(150)))
    assert (server.requests, set(server.digests)) == (["POST", "PUT", "PUT", "PUT", "POST"], {1, 2})


async def test_an_upload_that_the_server_does_not_take_meets_a_deadline(
    server, connect, tmp_path, monkeypatch
):
    monkeypatch.setattr(parts, "PART", 2**26)  # more than the sockets' buffers hold
    server.refuse = lambda request: asyncio.Event().wait()
    os.truncate(path := write(tmp_path / "a"), 2**25)
    with pytest.raises(CutError, match="stalled"):
        await send(connect(server.remote | {"timeout": 0.3}), path)


async def test_refused_keys_are_tried_four_times_over_restarts_and_again_when_they_change(
    server, tmp_path, stack, monkeypatch
):
    monkeypatch.setattr(logins, "PAUSES", (0, 0, 0))
    monkeypatch.setattr("pump.retry.FIRST_DELAY", 0.02)
    server.refuse = lambda request: (
        "=id/" in request.headers["Authorization"] and error(403, "InvalidAccessKeyId")
    )
    site = Site(tmp_path, stack)
    for number in range(10):
        write(site.inbox / str(number))
    flow = {"download": False, "send": {"url": "s3://bucket"}}
    async with site.watching(remote=server.remote, **flow):
        await eventually_async(lambda: len(server.requests) >= 4)
        await site.until(Kind.OUTAGE)
    async with site.watching(remote=server.remote, **flow):
        await site.until(Kind.OUTAGE, saying="to avoid a ban")
    assert len(server.requests) == 4
    async with site.watching(remote=server.remote | {"access_key": "new"}, **flow):
        await site.until(count=10)


async def test_a_pause_that_the_server_asks_for_outlasts_a_restart(scripted, connect):
    server = await scripted(answer(503, b"<Code>SlowDown</Code>", Retry_After=600))
    first, place = connect({"url": "s3://bucket", "endpoint": server.url}), Endpoint.parse(URL)
    with pytest.raises(BusyError):
        async with first.throttle(place):
            await first.get(place).remove(URL)
    with pytest.raises(BusyError, match="SlowDown") as raised:
        async with Clients(first.remotes, first.logins).throttle(place):
            pytest.fail("it was asked")
    assert 400 < raised.value.retry_after <= 600


async def test_a_server_with_no_conditional_deletion_is_asked_again_and_then_told_to_delete(
    scripted, connect
):
    row = "<Key>a</Key><Size>1</Size><LastModified>2026-01-02T03:04:05Z</LastModified><ETag>tag</ETag>"
    page = answer(200, f"<ListBucketResult><Contents>{row}</Contents></ListBucketResult>".encode())
    server = await scripted(answer(501), page, answer(204))
    client = connect({"url": "s3://bucket", "endpoint": server.url}).get(Endpoint.parse(URL))
    await client.remove_version(URL, "tag")
    asked = [(each.split()[0], "If-Match: tag" in each) for each in server.requests]
    assert asked == [("DELETE", True), ("GET", False), ("DELETE", False)]


async def test_a_file_that_is_rewritten_before_its_second_reading_is_not_stored(
    server, connect, tmp_path, monkeypatch
):
    """An unsigned upload has no digest, and not every server checks that of a signed one."""

    async def rewritten(self, offset, size):
        write(path, b"x" * 200_000, mtime=2000)
        return await read_again(self, offset, size)

    async def take(request):
        stored.append(await request.read())
        return web.Response(headers={"ETag": '"1"'})

    stored, server.refuse = [], take
    path, read_again = write(tmp_path / "a", bytes(200_000), mtime=1000), OutgoingFile.read_again
    monkeypatch.setattr(OutgoingFile, "read_again", rewritten)
    with pytest.raises(TransientError, match="changed while it was being sent"):
        await send(connect(server.remote), path)
    assert stored == []


def hang_up(request):
    request.transport.abort()
    return web.Response()


@pytest.mark.parametrize(
    "failure",
    [lambda _: error(503, "SlowDown"), lambda _: error(400, "RequestTimeout"), hang_up],
    ids=["SlowDown", "RequestTimeout", "reset"],
)
async def test_a_passing_failure_of_one_part_does_not_cost_the_others(
    server, connect, tmp_path, monkeypatch, failure
):
    monkeypatch.setattr(parts, "PART", 100_000)
    monkeypatch.setattr("pump.retry.FIRST_DELAY", 0.01)
    # Twice, since a request is repeated at once if a connection that was used before turns out closed.
    server.refuse = lambda request: len(server.requests) in (3, 4) and failure(request)
    await send(connect(server.remote | {"connections": 1}), write(tmp_path / "a", bytes(190_000)))
    assert (server.requests, set(server.digests)) == (["POST", *["PUT"] * 4, "POST"], {1, 2})


async def test_parts_are_joined_again_after_an_error_that_comes_with_status_200(
    server, connect, tmp_path, monkeypatch
):
    monkeypatch.setattr(parts, "PART", 100)
    monkeypatch.setattr("pump.retry.FIRST_DELAY", 0.01)
    server.refuse = lambda request: len(server.requests) == 4 and error(200, "InternalError")
    await send(connect(server.remote), write(tmp_path / "a", bytes(150)))
    assert server.requests == ["POST", "PUT", "PUT", "POST", "POST"]


@pytest.mark.parametrize(
    ("status", "body", "headers"),
    [
        (301, b"<Code>PermanentRedirect</Code>", {"x_amz_bucket_region": "eu-central-1"}),
        (400, b"<Error><Code>AuthorizationHeaderMalformed</Code><Region>eu-central-1</Region></Error>", {}),
    ],
    ids=["header", "body"],
)
async def test_the_error_for_a_wrong_region_names_the_right_one(scripted, connect, status, body, headers):
    server = await scripted(answer(status, body, **headers))
    client = connect({"url": "s3://bucket", "endpoint": server.url}).get(Endpoint.parse(URL))
    with pytest.raises(UnavailableError, match='set region = "eu-central-1"'):
        await client.remove(URL)


async def test_keys_that_end_with_a_line_break_sign_as_clean_ones_do(scripted, connect, monkeypatch):
    monkeypatch.setattr("time.time", lambda: 1e9)
    server = await scripted(answer(204), answer(204))
    for end in ("", "\r\n"):
        keys = {"access_key": f"id{end}", "secret_key": f"secret{end}", "session_token": f"token{end}"}
        clients = connect({"url": "s3://bucket", "endpoint": server.url, **keys})
        await clients.get(Endpoint.parse(URL)).remove(URL)
    assert server.requests[0] == server.requests[1]

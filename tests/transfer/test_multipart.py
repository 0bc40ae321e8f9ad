"""Answers to a request for several ranges, as servers other than nginx write them."""

import pytest

from pump.config.endpoint import Endpoint
from pump.errors import CutError
from pump.routing.origins import UrlPolicy
from pump.transfer.ranges import ChangedError, NoRangesError
from tests.transfer.support import answer

DATA = b"\r\n--b--\r\n\r\n" * 10_000  # it looks like the boundary


def part(start, end, size=110_000):
    return b"--b\r\ncontent-range: bytes %d-%d/%d\r\n\r\n%s\r\n" % (start, end - 1, size, DATA[start:end])


@pytest.fixture
def ask(scripted, connect):
    async def ask(body, status=206, media_type="multipart/byteranges; boundary=b"):
        server, received = await scripted(answer(status, body, Content_Type=media_type)), []

        async def write(offset, chunk):
            received.append((offset, chunk))

        client = connect().get(Endpoint.parse(server.url))
        await client.fetch_ranges(server.url + "f", write, UrlPolicy(), [(0, 10), (30, 60)])
        assert "Range: bytes=0-9,30-59\r\n" in server.requests[0]
        return received

    return ask


async def test_parts_may_be_reordered_or_joined(ask):
    assert await ask(part(30, 60) + part(0, 10) + b"--b--") == [(30, DATA[30:60]), (0, DATA[:10])]
    assert await ask(b"\r\n" + part(0, 60) + b"--b--\r\n\r\n") == [(0, DATA[:60])]


BAD = {
    "the whole file": (part(0, len(DATA)), NoRangesError),
    "no parts": (b"--b--\r\n", NoRangesError),
    "no range": (b"--b\r\nContent-Type: a\r\n\r\nabc", NoRangesError),
    "no end of the headers": (b"--b\r\n" + b"x" * 10_000, NoRangesError),
    "parts without end": (part(0, 10) * 1000, NoRangesError),
    "cut": (part(0, 10) + part(30, 60)[:-9], CutError),
    "two sizes": (part(0, 10) + part(30, 60, size=99), ChangedError),
}


@pytest.mark.parametrize("name", BAD)
async def test_a_bad_answer_is_refused(ask, name):
    body, error = BAD[name]
    with pytest.raises(error):
        await ask(body)

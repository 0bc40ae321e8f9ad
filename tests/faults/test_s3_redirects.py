"""An S3 endpoint that sends pump somewhere else."""

# ruff: noqa: F811

import pytest

from pump.config.endpoint import Endpoint
from pump.errors import PermanentError, TransientError
from pump.routing.origins import Trust, UrlPolicy
from pump.testing.contracts.transfers import fetch
from tests.transfer.conftest import connect, no_proxy_from_the_environment, scripted  # noqa: F401
from tests.transfer.support import answer
from tests.transfer.test_s3 import OBJECT

KEYS = {"access_key": "declared", "secret_key": "secret"}


def only(*origins):
    return UrlPolicy(Trust.PRIVATE, tuple(map(Endpoint.parse, origins)))


@pytest.mark.parametrize("keys", [{}, KEYS])
async def test_a_redirect_is_followed_only_within_the_origins_and_without_the_keys(scripted, connect, keys):
    other = await scripted(OBJECT)
    server = await scripted(*[answer(307, Location=f"{other.url}in/a")] * 3)
    clients = connect({"url": "s3://bucket", "endpoint": server.url, **keys})
    for policy in only("s3://bucket"), only("s3://bucket", f"{other.url}elsewhere"):
        with pytest.raises(PermanentError, match="origins"):
            await fetch(clients, "s3://bucket/a", policy=policy)
    assert other.requests == []
    assert await fetch(clients, "s3://bucket/a", policy=only("s3://bucket", f"{other.url}in")) == b"a"
    assert "declared" not in other.requests[0]


async def test_a_public_broker_cannot_reach_a_private_address_by_a_redirect(scripted, connect, monkeypatch):
    other = await scripted(OBJECT)
    server = await scripted(answer(307, Location=other.url))
    # Both are on loopback, so that counts as public until the endpoint has been asked.
    monkeypatch.setattr("pump.routing.origins.is_public", lambda address: not server.requests)
    clients = connect({"url": "s3://bucket", "endpoint": server.url})
    with pytest.raises(PermanentError, match="private address"):
        await fetch(clients, "s3://bucket/a", policy=UrlPolicy(Trust.PUBLIC))
    assert (len(server.requests), other.requests) == (1, [])


async def test_redirects_in_a_circle_end_and_show_no_signature(scripted, connect):
    server = await scripted(*[answer(307, Location="/again?X-Amz-Signature=abc")] * 20)
    with pytest.raises(TransientError, match=r"^s3://bucket/a: more than 10 redirects$"):
        await fetch(connect({"url": "s3://bucket", "endpoint": server.url, **KEYS}), "s3://bucket/a")

"""WebSocket brokers behind a proxy."""

import pytest

from pump.brokers.mqtt.stream import open_stream
from pump.config.endpoint import Endpoint
from pump.config.remote import Remote
from pump.connections.addresses import has_public_address
from pump.testing.contracts.brokers import numbered, publish
from tests.brokers.conftest import broker_at
from tests.servers.tinyproxy import Tinyproxy
from tests.transfer.conftest import no_proxy_from_the_environment

__all__ = ["no_proxy_from_the_environment"]


async def test_a_websocket_goes_through_the_remotes_proxy_or_the_environments(mosquitto, stack, monkeypatch):
    proxy = stack.enter_context(Tinyproxy("BasicAuth name secret"))
    login = proxy.url.replace("//", "//name:secret@")
    plain, secure = mosquitto.websocket_url, mosquitto.secure_websocket_url
    await publish(broker_at(secure, ca=mosquitto.tls.ca, proxy=login), numbered(1))
    monkeypatch.setenv("http_proxy", login)
    await publish(broker_at(plain), numbered(1))
    assert set(proxy.requests()) == {
        f"CONNECT 127.0.0.1:{Endpoint.parse(url).port}" for url in (plain, secure)
    }
    with pytest.raises(OSError, match=r"the proxy .* answered 40") as raised:
        async with open_stream(
            Endpoint.parse(plain), Remote(url=plain, proxy=login.replace("secret", "wrong"))
        ):
            pass
    assert "wrong" not in str(raised.value)


async def test_a_broker_is_public_by_its_own_address_and_not_its_proxys():
    assert await has_public_address("1.2.3.4")  # a number is not looked up, and nothing is connected to
    assert not await has_public_address("127.0.0.1")

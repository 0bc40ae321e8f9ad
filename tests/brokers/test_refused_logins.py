"""A broker that refuses the login is left alone, and one that is only away is not."""

import asyncio
import contextlib

import pytest

from pump import Kind
from pump.config.endpoint import Endpoint
from pump.config.remote import Remote
from pump.connections import logins
from pump.connections.logins import LoginLimiter, MemoryStore
from pump.errors import LoginError, UnavailableError
from tests.sources.support import Site

URL = Endpoint.parse("amqp://me:secret@a.invalid")


@pytest.mark.parametrize("kind", ["vhost", "mosquitto"])
async def test_a_refused_login_is_tried_four_times_over_restarts_and_again_when_it_changes(
    request, kind, tmp_path, stack, monkeypatch
):
    monkeypatch.setattr(logins, "PAUSES", (0, 0, 0))
    monkeypatch.setattr("pump.flow.stages.intake.LONGEST_RECONNECT", 0.02)
    refusals, on_refusal = [], LoginLimiter.on_refusal
    monkeypatch.setattr(LoginLimiter, "on_refusal", lambda *each: refusals.append(each) or on_refusal(*each))
    with_password, site = request.getfixturevalue(kind).url, Site(tmp_path, stack)
    right = Endpoint.parse(with_password).password
    url = with_password.replace(f":{right}", "")
    (password := tmp_path / "password").write_text("wrong")
    sources = [{"url": url, "exchange": "xpublic", "topics": [topic]} for topic in ("a", "b", "c")]
    for last in (False, True):
        site.events.clear()
        async with site.pump(source=sources, remote={"url": url, "password_file": password}):
            await site.until(Kind.DISCONNECTED, saying="to avoid a ban")
            assert len(refusals) == 4
            if last:
                password.write_text(right)
                await site.until(Kind.CONNECTED, count=3)


async def connect(store, answer):
    @contextlib.asynccontextmanager
    async def connection():
        await answer()
        yield

    async with LoginLimiter(URL, Remote(url=URL), store).connecting(connection()):
        pass


async def test_other_failures_are_not_counted():
    async def fail():
        raise UnavailableError("it is starting")

    store = MemoryStore()
    for _ in range(10):
        with pytest.raises(UnavailableError, match="it is starting") as raised:
            await connect(store, fail)
        assert raised.type is not LoginError


async def test_one_connection_is_tried_first_and_then_all_go_together():
    async def answer():
        began.append(None)
        if len(began) == 1:
            await asyncio.sleep(0.3)
            assert len(began) == 1
        else:
            await together.wait()

    store, began, together = MemoryStore(), [], asyncio.Barrier(4)
    await asyncio.gather(*(connect(store, answer) for _ in range(5)))

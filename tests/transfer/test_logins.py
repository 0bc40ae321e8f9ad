"""Logins to HTTP servers: headers, token files, OAuth, netrc and cookies."""

import asyncio
import base64
import types

import pytest
from aiohttp import web
from pydantic import ValidationError

from pump import Kind, Pump, Settings
from pump.config.remote import Remote
from pump.errors import TransientError, UnavailableError
from pump.transfer.http import logins
from tests.servers.base import HOST
from tests.support.waiting import eventually_async
from tests.transfer.support import answer
from tests.transfer.test_http import fetch

SECRET = "s3cr3t-value"


def basic(login):
    return f"Basic {base64.b64encode(login.encode()).decode()}"


@pytest.fixture
async def serve():
    """`await serve(handler)` starts a server for every path, and gives its URL."""
    runners = []

    async def start(handler):
        runners.append(runner := web.ServerRunner(web.Server(handler)))
        await runner.setup()
        await web.TCPSite(runner, HOST, 0).start()
        return f"http://{HOST}:{runner.addresses[0][1]}/"

    yield start
    for runner in runners:
        await runner.cleanup()


@pytest.fixture
def clock(monkeypatch):
    clock = types.SimpleNamespace(now=1000.0)
    monkeypatch.setattr(logins, "time", types.SimpleNamespace(monotonic=lambda: clock.now))
    return clock


class Provider:
    """An OAuth server, and a data server that takes only its latest token."""

    def __init__(self):
        self.grants, self.refused, self.valid = [], 0, None
        self.extra = {"expires_in": 600}
        self.failure = None

    async def token(self, request):
        self.grants.append(dict(await request.post()) | {"login": request.headers.get("Authorization")})
        if self.failure:
            return self.failure()
        self.valid = f"token-{len(self.grants)}"
        return web.json_response({"access_token": self.valid, **self.extra})

    async def data(self, request):
        if request.headers.get("Authorization") == f"Bearer {self.valid}":
            return web.Response(body=b"data")
        self.refused += 1
        return web.Response(status=401)


@pytest.fixture
async def provider(serve, connect):
    provider = Provider()
    provider.url, token_url = await serve(provider.data), await serve(provider.token)

    def log_in(**keys):
        oauth = {"url": token_url + "token", "client_id": "pump"} | (keys or {"client_secret": SECRET})
        clients = connect({"url": provider.url, "oauth": oauth})
        return lambda: fetch(clients, provider.url + "a")

    provider.log_in = log_in
    return provider


async def test_headers_go_to_their_own_remote_alone(scripted, connect):
    other = await scripted(answer(200, b"a"))
    api = await scripted(answer(302, Location="/public"), answer(302, Location=other.url + "b"))
    clients = connect({"url": api.url + "v1/", "headers": {"apikey": f"{SECRET}\r\n", "user-agent": "me"}})
    assert await fetch(clients, api.url + "v1/a") == b"a"
    assert f"apikey: {SECRET}\r\n" in api.requests[0]
    assert api.requests[0].lower().count("user-agent: ") == 1
    assert SECRET not in api.requests[1] + other.requests[0]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"headers": {f"apikey: {SECRET}": "x"}}, "name holds a space"),
        ({"headers": {"apikey": f"{SECRET}\nHost: x"}}, "one line"),
        ({"headers": {"range": SECRET}}, "set by pump"),
        ({"headers": {"authorization": SECRET}, "token": SECRET}, "keep one"),
        ({"url": "sftp://host", "token_file": "t"}, "only for http"),
        ({"oauth": {"url": "https://id", "client_id": "a"}}, "client_secret"),
        ({"oauth": {"url": "https://id", "client_id": "a", "password": SECRET}}, "both"),
    ],
)
def test_a_bad_login_is_refused_without_its_secret(keys, cause):
    with pytest.raises(ValidationError, match=cause) as caught:
        Remote(**{"url": "https://host"} | keys)
    assert SECRET not in str(caught.value)


def test_a_remote_shows_no_secret():
    oauth = {"url": "https://id", "client_id": "a", "client_secret": SECRET, "user": "u", "password": SECRET}
    remote = Remote(url="https://host", headers={"apikey": SECRET}, oauth=oauth)
    assert SECRET not in repr(remote) + remote.model_dump_json()


async def test_a_token_file_is_read_again_when_it_changes_or_is_refused(provider, connect, tmp_path, clock):
    file = tmp_path / "token"
    clients = connect({"url": provider.url, "token_file": file})
    with pytest.raises(UnavailableError, match="cannot read the token_file"):
        await fetch(clients, provider.url)
    for token, wait, refused in ("one", 0, 0), ("two", 0, 1), ("three", 2, 1):
        provider.valid, clock.now = token, clock.now + wait
        file.write_text(f"\ufeff{token}\r\n")
        assert await fetch(clients, provider.url) == b"data"
        assert provider.refused == refused
    provider.valid = "four"
    with pytest.raises(UnavailableError, match="login was refused"):
        await fetch(clients, provider.url)
    assert provider.refused == 2


async def test_one_token_serves_all_requests_and_is_renewed_before_it_expires(provider, clock):
    get = provider.log_in()
    assert await asyncio.gather(*(get() for _ in range(20))) == [b"data"] * 20
    assert provider.grants == [{"grant_type": "client_credentials", "login": basic(f"pump:{SECRET}")}]
    clock.now += 500
    assert await get() == b"data"
    assert (len(provider.grants), provider.refused) == (2, 0)


async def test_a_revoked_token_is_renewed_once_and_fails_no_request(provider):
    provider.extra = {}
    get = provider.log_in()
    for round in range(1, 6):
        provider.valid = None
        assert await asyncio.gather(*(get() for _ in range(10))) == [b"data"] * 10
        assert len(provider.grants) == round


async def test_the_password_is_sent_only_when_the_refresh_token_fails(provider, clock):
    provider.extra = {"expires_in": "600", "refresh_token": "again"}
    get = provider.log_in(user="ada", password="p&ss word", scope="read")
    await get()
    clock.now += 700
    await get()
    common = {"client_id": "pump", "login": None}
    assert provider.grants == [
        {"grant_type": "password", "username": "ada", "password": "p&ss word", "scope": "read", **common},
        {"grant_type": "refresh_token", "refresh_token": "again", **common},
    ]

    def fail_once():
        provider.failure = None
        return web.Response(status=400)

    provider.failure, clock.now = fail_once, clock.now + 700
    assert await get() == b"data"
    assert [grant["grant_type"] for grant in provider.grants[2:]] == ["refresh_token", "password"]


async def test_a_token_that_is_still_good_outlasts_an_outage_of_its_server(provider, clock):
    get = provider.log_in()
    await get()
    provider.failure, clock.now = lambda: web.Response(status=503), clock.now + 500
    assert await get() == b"data"
    clock.now += 200
    with pytest.raises(UnavailableError, match=r"no token from .* 503"):
        await get()


FAILURES = {
    "401 .invalid_client": lambda: web.json_response({"error": "invalid_client", "sent": SECRET}, status=401),
    "answered 307": lambda: web.Response(status=307, headers={"Location": "/elsewhere"}),
    "not JSON": lambda: web.Response(text=f"<html>{SECRET}"),
    "with an access_token": lambda: web.json_response({"access_token": f"{SECRET}\r\nHost: x"}),
    "larger than 1,048,576": lambda: web.Response(body=bytes(2**21)),
}


@pytest.mark.parametrize("cause", FAILURES)
async def test_a_failed_grant_is_explained_and_not_repeated_for_each_file(provider, clock, cause):
    provider.failure = FAILURES[cause]
    get = provider.log_in()
    for _ in range(5):
        with pytest.raises(UnavailableError, match=cause) as caught:
            await get()
        assert SECRET not in str(caught.value)
    assert len(provider.grants) == 1
    provider.failure, clock.now = None, clock.now + 2
    assert await get() == b"data"


async def test_tokens_that_are_always_refused_are_not_asked_for_without_end(provider, clock):
    provider.failure = lambda: web.json_response({"access_token": f"useless-{len(provider.grants)}"})
    get = provider.log_in()
    for _ in range(10):
        with pytest.raises(UnavailableError, match="401"):
            await get()
    assert len(provider.grants) == logins.FREE_REFUSALS


async def test_netrc_is_used_for_declared_remotes_alone(nginx, connect, tmp_path, monkeypatch):
    (nginx.directory / "a").write_bytes(b"a")
    netrc, url = tmp_path / "netrc", nginx.url + "basic/a"
    monkeypatch.setenv("NETRC", str(netrc))
    netrc.write_text(f"machine {HOST}\r\n login {nginx.user}\r\n password {nginx.password}\r\n")
    assert await fetch(connect({"url": nginx.url}), url) == b"a"
    for clients in connect(), connect({"url": nginx.url, "netrc": False}):
        with pytest.raises(TransientError, match="give its user and password"):
            await fetch(clients, url)
    netrc.write_text(f"default login {nginx.user} password {nginx.password}\n")
    with pytest.raises(TransientError, match="give its user and password"):
        await fetch(connect({"url": nginx.url}), url)
    netrc.write_text(f"machine {HOST} login a password two {SECRET}\n")
    with pytest.raises(UnavailableError, match="not a netrc file") as caught:
        await fetch(connect({"url": nginx.url}), url)
    assert SECRET not in str(caught.value)


async def test_a_login_by_redirect_is_made_once_and_again_when_its_cookie_is_refused(serve, connect):
    state = types.SimpleNamespace(logins=0, session="a=b/1")

    async def log_in(request):
        assert request.headers["Authorization"] == basic("ada:pw")
        assert "Cookie" not in request.headers
        state.logins += 1
        return web.Response(status=302, headers={"Location": f"{data}back?to={request.query['to']}"})

    async def files(request):
        assert "Authorization" not in request.headers
        if request.path == "/back":
            cookie = f"id={state.session}; Path=/; HttpOnly; SameSite=Lax; Partitioned"
            return web.Response(status=302, headers={"Location": request.query["to"], "Set-Cookie": cookie})
        if "Cookie" not in request.headers:
            return web.Response(status=302, headers={"Location": f"{login}?to={request.path}"})
        return web.Response(
            body=b"a", status=200 if request.headers["Cookie"] == f"id={state.session}" else 401
        )

    login, data = await serve(log_in), await serve(files)
    clients = connect({"url": login.replace("//", "//ada@"), "password": "pw"}, {"url": data})
    assert [await fetch(clients, f"{data}d{n}/f") for n in range(3)] == [b"a"] * 3
    assert state.logins == 1
    state.session = "2"
    assert [await fetch(clients, f"{data}d{n}/f") for n in range(3)] == [b"a"] * 3
    assert state.logins == 2


async def test_tokens_that_expire_unannounced_fail_no_item_of_a_flow(serve, tmp_path):
    provider, served = Provider(), []

    async def data(request):
        response = await provider.data(request)
        if response.status == 200:
            served.append(request.path)
            if len(served) % 25 == 0:
                provider.valid = None
        return response

    url, events = await serve(data), []
    oauth = {"url": await serve(provider.token), "client_id": "pump", "client_secret": SECRET}
    flow = {"name": "f", "directory": tmp_path / "data"}
    pump = Pump(Settings(state=tmp_path / "state", remote={"url": url, "oauth": oauth}, flow=flow))
    with pump.events.listening(events.append):
        async with pump:
            await pump.announce(*(f"{url}{n}" for n in range(100)))
            await eventually_async(lambda: sum(event.kind is Kind.DELIVERED for event in events) == 100)
    assert not [event for event in events if event.kind in (Kind.RETRY, Kind.ORIGIN_PAUSED)]
    assert len(provider.grants) == 4
    assert SECRET not in repr(events)

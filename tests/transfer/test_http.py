import asyncio
import gzip
import os

import pytest
import trustme

from pump.config.endpoint import Endpoint
from pump.errors import (
    BusyError,
    CutError,
    NotFoundError,
    OverloadError,
    PermanentError,
    ServerError,
    TransientError,
    UnavailableError,
)
from pump.routing import origins
from pump.routing.origins import Trust, UrlPolicy
from pump.testing.contracts.transfers import RecordingSink, fetch, listing
from pump.transfer import Entry
from pump.transfer.http import index
from tests.servers.nginx import Nginx
from tests.servers.tinyproxy import Tinyproxy
from tests.support.waiting import eventually
from tests.transfer.support import answer

NOON = "Tue, 14 Nov 2023 12:00:00 GMT"
LATER = "Tue, 14 Nov 2023 12:01:00 GMT"
TEXT = b"weather " * 100_000


def cut(**headers):
    return answer(200, b"abc", Content_Length=6, Connection="close", **headers)


async def half_fetched(clients, url):
    with pytest.raises(CutError):
        await fetch(clients, url, sink := RecordingSink())
    assert sink.content == b"abc"
    return sink


async def test_one_connection_serves_files_and_misses_in_turn(nginx, connect):
    (nginx.directory / "a").write_text("a")
    clients = connect({"url": nginx.tls_url, "ca": nginx.tls.ca})
    for _ in range(3):
        assert await fetch(clients, nginx.tls_url + "a") == b"a"
        with pytest.raises(TransientError, match="404"):
            await fetch(clients, nginx.tls_url + "missing")
    eventually(lambda: len(nginx.requests()) == 6)
    assert len({request.connection for request in nginx.requests()}) == 1


async def test_a_request_names_pump_and_asks_for_the_bytes_as_they_are(scripted, connect):
    server = await scripted(answer())
    await fetch(connect(), server.url + "a%2Fb?sig=x%2By#part")
    assert server.requests[0].startswith("GET /a%2Fb?sig=x%2By HTTP/1.1\r\n")
    assert "User-Agent: pump/" in server.requests[0]
    assert "Accept-Encoding: identity\r\n" in server.requests[0]


async def test_a_url_cannot_add_to_the_request(scripted, connect):
    server = await scripted(answer())
    await fetch(connect(), server.url + "é b\r\nEvil: 1")
    assert server.requests[0].startswith("GET /%C3%A9%20b%0D%0AEvil:%201 HTTP/1.1\r\n")


@pytest.mark.parametrize(
    ("reply", "kind", "retry_after"),
    [
        (answer(403, b"no"), TransientError, None),
        (answer(401), TransientError, None),
        (answer(204), TransientError, None),
        (answer(206, b"part"), TransientError, None),
        (answer(404), NotFoundError, None),
        (answer(302), BusyError, None),
        (answer(304), TransientError, None),
        (answer(500, b"oops"), ServerError, None),
        (answer(503), OverloadError, None),
        (b"not HTTP at all\r\n\r\n", ServerError, None),
        (None, ServerError, None),
        (answer(429), BusyError, None),
        (answer(429, Retry_After="soon"), BusyError, None),
        (answer(429, Retry_After=7), BusyError, 7),
        (answer(429, Retry_After=10**12), BusyError, 3600),
        (answer(503, Retry_After=LATER, Date=NOON), BusyError, 60),
    ],
)
async def test_each_failure_says_what_the_caller_should_do(scripted, connect, reply, kind, retry_after):
    server = await scripted(reply)
    with pytest.raises(kind) as raised:
        await fetch(connect(), server.url + "a?signature=secret", sink := RecordingSink())
    assert type(raised.value) is kind
    assert getattr(raised.value, "retry_after", None) == retry_after
    assert "secret" not in str(raised.value)
    assert sink.starts == []


async def test_an_impossible_modification_time_is_ignored(scripted, connect):
    server = await scripted(answer(200, b"a", Last_Modified=f"Thu, {10**22} Jan 2020 00:00:00 GMT"))
    await fetch(connect(), server.url, sink := RecordingSink())
    assert (sink.content, sink.mtime) == (b"a", None)


async def test_early_hints_are_passed_over(scripted, connect):
    server = await scripted(b"HTTP/1.1 103 Early Hints\r\n\r\n" + answer(200, b"a"))
    assert await fetch(connect(), server.url) == b"a"


async def test_a_server_that_never_answers_meets_the_deadline(scripted, connect):
    server = await scripted(b"")
    with pytest.raises(TransientError, match="in time"):
        await fetch(connect({"url": server.url, "timeout": 0.2}), server.url)


async def test_a_slow_sink_is_not_taken_for_a_stalled_server(nginx, connect):
    class Slow(RecordingSink):
        async def start(self, **details):
            await asyncio.sleep(2)

    (nginx.directory / "a").write_bytes(TEXT * 10)
    assert await fetch(connect({"url": nginx.url, "timeout": 1.5}), nginx.url + "a", Slow()) == TEXT * 10


async def test_a_kept_connection_that_the_server_drops_is_replaced(scripted, connect):
    server = await scripted(answer(200, b"1"), None, answer(200, b"2"))
    clients = connect()
    assert [await fetch(clients, server.url) for _ in range(2)] == [b"1", b"2"]


@pytest.mark.parametrize(
    "headers", [{}, {"ETag": 'W/"1"'}, {"ETag": '"1"', "Last_Modified": NOON, "Date": NOON}]
)
async def test_a_version_that_is_not_sure_is_not_resumed(scripted, connect, headers):
    server = await scripted(cut(**headers), answer(200, b"ABCDEF"))
    clients = connect()
    assert await fetch(clients, server.url, await half_fetched(clients, server.url)) == b"ABCDEF"
    assert "Range" not in server.requests[1]


@pytest.mark.parametrize(
    "wrong",
    [
        answer(206, b"DEF", ETag='"2"', Content_Range="bytes 3-5/6"),
        answer(206, b"cdef", ETag='"1"', Content_Range="bytes 2-5/6"),
        answer(206, b"de", ETag='"1"', Content_Range="bytes 3-4/6"),
        answer(416, ETag='"1"', Content_Range="bytes 3-5/6"),
    ],
)
async def test_a_range_that_is_not_the_rest_of_the_file_starts_again(scripted, connect, wrong):
    server = await scripted(cut(ETag='"1"'), wrong, answer(200, b"ABCDEF"))
    clients = connect()
    assert await fetch(clients, server.url, await half_fetched(clients, server.url)) == b"ABCDEF"


@pytest.mark.parametrize(
    ("name", "size", "unpacked"),
    [
        ("a.txt", None, True),
        ("a.txt", len(TEXT), True),
        ("a.txt.gz", None, False),
        ("a.dat", len(gzip.compress(TEXT)), False),
    ],
)
async def test_a_body_labelled_gzip_arrives_in_the_announced_form(scripted, connect, name, size, unpacked):
    packed = gzip.compress(TEXT)
    server = await scripted(answer(200, packed, Content_Encoding="gzip"))
    assert await fetch(connect(), server.url + name, size=size) == (TEXT if unpacked else packed)


async def test_gzip_is_read_through_all_its_members_and_must_be_complete(scripted, connect):
    packed = gzip.compress(TEXT)
    server = await scripted(*(answer(200, b, Content_Encoding="gzip") for b in (packed * 2, packed[:-9])))
    assert await fetch(connect(), server.url) == TEXT * 2
    with pytest.raises(CutError):
        await fetch(connect(), server.url)


async def test_each_prefix_has_its_own_login(nginx, connect):
    (nginx.directory / "a").write_text("a")
    basic = nginx.url.replace("//", f"//{nginx.user}@") + "basic/"
    clients = connect(
        {"url": basic, "password": nginx.password}, {"url": nginx.url + "token/", "token": nginx.token}
    )
    client = clients.get(Endpoint.parse(nginx.url + "basic/a"))
    for path in ("basic/a", "token/a", "a", "basic/../a", "token/%2e%2e/a"):
        await client.fetch(nginx.url + path, RecordingSink(), UrlPolicy())
    eventually(lambda: len(nginx.requests()) == 5)
    assert [r.authorization.partition(" ")[0] for r in nginx.requests()] == ["Basic", "Bearer", "", "", ""]


async def test_a_refused_password_is_read_again_from_its_file(nginx, connect, tmp_path):
    (nginx.directory / "a").write_text("a")
    file = tmp_path / "password"
    clients = connect({"url": nginx.url.replace("//", f"//{nginx.user}@"), "password_file": file})
    with pytest.raises(UnavailableError, match="cannot read the password_file"):
        await fetch(clients, nginx.url + "basic/a")
    file.write_text("wrong")
    with pytest.raises(UnavailableError, match="login was refused"):
        await fetch(clients, nginx.url + "basic/a")
    file.write_text(f"\ufeff{nginx.password}\r\n")
    assert await fetch(clients, nginx.url + "basic/a") == b"a"


async def test_a_password_in_the_url_is_used_and_never_shown(nginx, connect):
    url = nginx.url.replace("//", f"//{nginx.user}:{nginx.password}@") + "basic/missing"
    with pytest.raises(TransientError, match="404") as raised:
        await fetch(connect(), url)
    assert nginx.password not in str(raised.value)


async def test_a_client_certificate_is_presented(stack, connect, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("pump").private_key_and_cert_chain_pem.write_to_path(tmp_path / "me.pem")
    nginx = stack.enter_context(Nginx(f"ssl_verify_client on; ssl_client_certificate {tmp_path}/ca.pem;"))
    (nginx.directory / "a").write_text("a")
    remote = {"url": nginx.tls_url, "ca": nginx.tls.ca}
    assert await fetch(connect(remote | {"certificate": tmp_path / "me.pem"}), nginx.tls_url + "a") == b"a"
    with pytest.raises(TransientError):
        await fetch(connect(remote), nginx.tls_url + "a")


async def test_credentials_and_cookies_stay_with_their_own_server_across_redirects(scripted, connect):
    first, second = await scripted(), await scripted()
    first.answers = [
        answer(302, Location=second.url + "b?s=%2F", Set_Cookie="id=1; Path=/"),
        answer(200, b"a"),
    ]
    second.answers = [answer(307, Location=first.url + "public")]
    assert (
        await fetch(connect({"url": first.url + "private/", "token": "t"}), first.url + "private/a") == b"a"
    )
    requests = [first.requests[0], second.requests[0], first.requests[1]]
    assert requests[1].startswith("GET /b?s=%2F ")
    assert ["Bearer t" in request for request in requests] == [True, False, False]
    assert ["Cookie: id=1\r" in request for request in requests] == [False, False, True]


async def test_a_redirect_stays_within_the_origins_and_within_http(scripted, connect, tmp_path):
    server = await scripted(answer(302, Location="/out"), answer(302, Location=f"file://{tmp_path}/a"))
    with pytest.raises(PermanentError, match="origins"):
        await fetch(
            connect(),
            server.url + "in/a",
            policy=UrlPolicy(Trust.PRIVATE, (Endpoint.parse(server.url + "in"),)),
        )
    with pytest.raises(PermanentError, match="file:"):
        await fetch(connect(), server.url)


async def test_redirects_end(scripted, connect):
    server = await scripted(*[answer(301, Location="/again")] * 11)
    with pytest.raises(TransientError, match="more than 10 redirects"):
        await fetch(connect(), server.url)


async def test_a_redirect_drops_tls_only_for_a_declared_remote(stack, scripted, connect):
    plain = await scripted(answer(200, b"a"))
    nginx = stack.enter_context(Nginx(f"location /a {{ return 302 {plain.url}; }}"))
    remote = {"url": nginx.tls_url, "ca": nginx.tls.ca}
    with pytest.raises(PermanentError, match="no TLS"):
        await fetch(connect(remote), nginx.tls_url + "a")
    assert await fetch(connect(remote, {"url": plain.url}), nginx.tls_url + "a") == b"a"


async def test_a_public_origin_cannot_redirect_to_a_name_with_a_private_address(
    scripted, connect, monkeypatch
):
    private = await scripted(answer())
    url = private.url.replace("127.0.0.1", "localhost")
    public = await scripted(answer(302, Location=url))
    clients = connect()
    await fetch(clients, url)  # so that there is a connection in the pool
    verdicts = [True]  # only the first hop passes for public
    monkeypatch.setattr(origins, "is_public", lambda address: bool(verdicts and verdicts.pop()))
    with pytest.raises(PermanentError, match="localhost"):
        await fetch(clients, public.url, policy=UrlPolicy(Trust.PUBLIC))
    assert (len(public.requests), len(private.requests)) == (1, 1)


@pytest.mark.parametrize("host", ["127.1", "2130706433", "0x7f.0.0.1", "[::ffff:127.0.0.1]"])
async def test_other_spellings_of_a_private_address_are_refused_too(scripted, connect, host):
    server = await scripted(answer())
    with pytest.raises(PermanentError):
        await fetch(connect(), server.url.replace("127.0.0.1", host), policy=UrlPolicy(Trust.PUBLIC))
    assert server.requests == []


async def test_a_proxy_carries_both_schemes_and_does_not_lift_the_guard(stack, nginx, connect):
    proxy = stack.enter_context(Tinyproxy("BasicAuth name secret"))
    (nginx.directory / "a").write_text("a")
    for url in (nginx.url, nginx.tls_url):
        remote = {"url": url, "ca": nginx.tls.ca, "proxy": proxy.url.replace("//", "//name:secret@")}
        clients = connect(remote)
        assert [await fetch(clients, url + "a") for _ in range(2)] == [b"a", b"a"]
        with pytest.raises(PermanentError):
            await fetch(clients, url + "a", policy=UrlPolicy(Trust.PUBLIC))
    with pytest.raises(UnavailableError, match="proxy") as raised:
        await fetch(connect(remote | {"proxy": proxy.url.replace("//", "//name:wrong@")}), url + "a")
    assert "wrong" not in str(raised.value)
    assert set(proxy.requests()) == {f"GET {nginx.url}a", f"CONNECT 127.0.0.1:{nginx.tls_port}"}


async def test_the_environment_names_the_default_proxy(scripted, connect, monkeypatch):
    proxy, origin = await scripted(answer(200, b"proxy")), await scripted(answer(200, b"origin"))
    monkeypatch.setitem(os.environ, "http_proxy", proxy.url)
    assert await fetch(connect(), origin.url) == b"proxy"
    monkeypatch.setitem(os.environ, "no_proxy", "127.0.0.1")
    assert await fetch(connect(), origin.url) == b"origin"


def test_apaches_index_gives_only_what_lies_below_it():
    page = b"""<title>Index of /d</title><table>
    <tr><th><a href="?C=N;O=D">Name</a></th></tr>
    <tr><td><a href="/">Parent Directory</a></td><td>&nbsp;</td><td>-</td></tr>
    <tr><td><a href="a%20b&amp;c"><img src="i.gif"></a></td>
        <td><a href="a%20b&amp;c">a b..&gt;</a></td><td>2026-01-02 03:04  </td><td>9.1K</td></tr>
    <tr><td><A HREF="./X:Y">X:Y</A></td><td>2026-01-02 03:05  </td><td>512 </td><td>A note</td></tr>
    <tr><td><a href="/d/sub/">sub/</a></td><td>2026-01-02 03:06  </td><td>-</td></tr></table>
    <a href="//other.example/d/x">x</a> <a href="%2e%2e/">x</a> <a href="..%2Fx">x</a> <a href="#top">x</a>
    <a href="mailto:x@example.org">x</a> <a href="/dd">x</a> <a href="http://[">x</a> <a name="n"></a>"""
    assert index.parse(page, "https://data.example/d/") == (
        [Entry("a b&c", tag="2026-01-02 03:04 9.1K"), Entry("X:Y", 512, tag="2026-01-02 03:05 512")],
        ["sub"],
    )


async def test_a_bare_link_is_asked_about_so_that_changes_show(scripted, connect):
    page = answer(200, b'<ul><li><a href="a">a</a></li></ul>')
    server = await scripted(
        page, answer(ETag='"1"', Content_Length=5), page, answer(ETag='"2"', Content_Length=5)
    )
    clients = connect()
    before, after = await listing(clients, server.url), await listing(clients, server.url)
    assert before["a"] != after["a"]


@pytest.mark.parametrize(
    "reply",
    [
        answer(200, b"<html>Down for maintenance</html>"),
        b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n<html><title>Index of /</title>",
    ],
)
async def test_a_page_that_is_not_a_whole_index_is_not_an_empty_directory(scripted, connect, reply):
    server = await scripted(reply)
    with pytest.raises(TransientError, match="index page"):
        await listing(connect(), server.url)


@pytest.mark.parametrize(
    ("listed", "head", "size"),
    [
        ("9300", b"HTTP/1.1 200 OK\r\n\r\n", 9300),
        ("9300", answer(Content_Length=4000), 9300),
        ("9300", answer(Content_Length=9999), 9999),
        ("9300", answer(Content_Length=20_000, Content_Type="text/html"), 9300),
        ("9.1K", answer(Content_Length=9300), 9300),
        ("9.1K", answer(Content_Length=500, Content_Type="text/html"), None),
        ("9 KiB", b"HTTP/1.1 200 OK\r\n\r\n", None),
        ("9 300", b"HTTP/1.1 200 OK\r\n\r\n", None),
    ],
)
async def test_only_an_exact_size_counts_and_no_page_or_short_copy_changes_it(
    scripted, connect, listed, head, size
):
    server = await scripted(answer(200, f'<a href="a">a</a> 2026-01-02 03:04 {listed}'.encode()), head)
    clients = connect()
    [entry] = (await listing(clients, server.url)).values()
    assert (await clients.get(Endpoint.parse(server.url)).describe(server.url + "a", entry)).size == size


async def test_a_directory_that_is_linked_without_its_slash_is_no_file(scripted, connect):
    inner = answer(200, b'<a href="b">b</a> 2026-01-02 03:04 5')
    server = await scripted(answer(200, b'<a href="d">d</a>'), answer(301, Location="/d/"), answer(), inner)
    assert list(await listing(connect(), server.url)) == ["d/b"]


@pytest.mark.parametrize("target", ["/a.html/", "/account/login?next=secret"])
async def test_a_redirect_to_an_index_or_login_page_is_the_servers_failure(scripted, connect, target):
    server = await scripted(answer(302, Location=target), answer(200, b"Hello", Content_Type="text/html"))
    with pytest.raises(ServerError, match="redirects to the page") as raised:
        await fetch(connect(), server.url + "a.html")
    assert "secret" not in str(raised.value)


async def test_a_new_connection_that_is_hung_up_on_is_not_asked_twice(scripted, connect):
    server = await scripted(None, answer())
    with pytest.raises(ServerError, match="hung up"):
        await fetch(connect(), server.url)
    assert len(server.requests) == 1

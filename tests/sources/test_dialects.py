"""Polls and sends on servers that behave as public bug reports describe."""

import asyncio
import os
import shutil
import time
from functools import partial

import asyncssh
import pytest

from pump import Kind
from pump.errors import TransientError
from pump.transfer.ftp.listing import parse_list, parse_mlsd
from pump.transfer.http import index_page
from tests.servers import odd
from tests.sources.support import OLD, snapshot, write
from tests.support.waiting import eventually_async

QUICKLY = {"every": "50ms", "settle": "50ms"}
MIRROR = ["create", "remove"]
TREE = {"a 1.csv": b"content", "day": None, "day/b.csv": b"content"}


@pytest.fixture
def www(site):
    for path in ("a 1.csv", "day/b.csv"):
        write(site.directory / "www" / path, mtime=OLD)
    return site.directory / "www"


async def listed_again(server, times=3):
    before = server.paths("GET").count("/")
    await eventually_async(lambda: server.paths("GET").count("/") >= before + times)


@pytest.mark.parametrize("row", [odd.nginx_row, odd.iis_row])
async def test_old_files_cost_one_request_each_and_need_no_second_listing(site, www, row):
    async with odd.OddWeb(www, row) as server:
        async with site.pump(source={"poll": server.url, "every": "1h"}):
            await site.until_holding(TREE)
        assert sorted(server.requests) == [("GET", p) for p in ("/", "/a 1.csv", "/day/", "/day/b.csv")]
        server.requests.clear()
        async with site.pump(source={"poll": server.url, **QUICKLY}):
            await listed_again(server)
        assert set(server.requests) == {("GET", "/"), ("GET", "/day/")}


@pytest.mark.parametrize("zone", [-10, 0, 9])
async def test_one_answer_gives_the_zone_and_only_recent_files_are_asked_about(site, zone):
    www = site.directory / "www"
    for number in range(20):
        write(www / f"old{number}", mtime=time.time() - 3600)
    write(www / "recent", mtime=time.time() - 10)
    write(www / "growing")
    async with (
        odd.OddWeb(www, partial(odd.nginx_row, zone=3600 * zone)) as server,
        site.pump(source={"poll": server.url, "every": "1h"}),
    ):
        await site.until(count=20)
        assert sorted(server.paths("HEAD")) == ["/growing", "/recent"]
        assert len(site.announced()) == 20


async def test_max_file_age_holds_for_files_that_are_not_asked_about(site, www):
    write(www / "young", mtime=time.time() - 3 * 86_400)
    async with odd.OddWeb(www) as server, site.pump(source={"poll": server.url}, max_file_age="30d"):
        await site.until(Kind.REJECTED, count=2)
        await site.until_holding({"young": b"content"})
    assert not server.paths("HEAD")


@pytest.mark.parametrize(
    ("masks", "entered"),
    [
        ([{"reject": "/day/"}, {"accept": "csv"}], False),
        ([{"reject": "/day/$"}, {"accept": "csv"}], True),
        ([{"reject": "/day/(?!b)"}, {"accept": "csv"}], True),
        ([{"reject": "/day/", "topic": "x"}, {"accept": "csv"}], True),
        ([{"accept": "csv"}, {"reject": "/day/"}], True),
    ],
)
async def test_masks_come_before_any_request(site, www, masks, entered):
    write(www / "unwanted.txt")
    async with (
        odd.OddWeb(www, odd.bare_row) as server,
        site.pump(source={"poll": server.url, **QUICKLY}, mask=masks),
    ):
        await site.until_holding(TREE if entered else {"a 1.csv": b"content"})
        await listed_again(server)
    assert ("/day/" in server.paths("GET")) == entered
    assert not [path for _, path in server.requests if "unwanted" in path]
    assert [event.subject for event in site.of_kind(Kind.REJECTED)] == [f"{server.url}unwanted.txt"]


async def test_files_are_delivered_while_a_directory_is_still_being_listed(site, www):
    write(www / "slow/c", mtime=OLD)
    go_on = asyncio.Event()

    async def wait(request):
        if request.path == "/slow/":
            await go_on.wait()

    async with odd.OddWeb(www, refuse=wait) as server, site.pump(source={"poll": server.url}):
        await site.until_holding(TREE)
        go_on.set()
        await site.until(count=3)


@pytest.mark.parametrize("status", [403, 404, 500, 200])
async def test_a_directory_that_cannot_be_read_costs_only_itself_and_loses_nothing(site, www, status):
    async with (
        odd.OddWeb(www) as server,
        site.pump(source={"poll": server.url, **QUICKLY}, operations=MIRROR),
    ):
        await site.until_holding(TREE)
        server.refuse = lambda request: request.path == "/day/" and status
        write(www / "new")
        await site.until(Kind.ALARM)
        await listed_again(server, 5)
        await site.until_holding(TREE | {"new": b"content"})
    assert [event.subject for event in site.of_kind(Kind.ALARM)] == [f"{server.url}day/"]
    assert not site.of_kind(Kind.DISCONNECTED)


async def test_a_refused_head_is_tried_once_and_a_dead_link_is_named(site, www):
    (www / "latest.csv").symlink_to("gone")
    async with (
        odd.OddWeb(www, odd.bare_row, lambda request: request.method == "HEAD" and 405) as server,
        site.pump(source={"poll": server.url, **QUICKLY}),
    ):
        await site.until_holding(TREE)
        heads = len(server.paths("HEAD"))
        write(www / "a 1.csv", b"CONTENT", OLD + 5)
        await site.until_holding(TREE | {"a 1.csv": b"CONTENT"})
        assert len(server.paths("HEAD")) == heads
    assert [event.subject for event in site.of_kind(Kind.ALARM)] == [f"{server.url}latest.csv"]


async def test_a_directory_without_its_slash_is_found_even_if_no_mask_takes_its_name(site, www):
    async with (
        odd.OddWeb(www, odd.slashless_row) as server,
        site.pump(source={"poll": server.url, **QUICKLY}, mask={"accept": r"\.csv$"}),
    ):
        await site.until_holding(TREE)
        await listed_again(server)
    assert server.paths("HEAD").count("/day") == 1


async def test_a_listing_that_is_cut_short_goes_on_where_it_was(site, monkeypatch):
    monkeypatch.setattr("pump.sources.directory.survey.MOST_QUESTIONS", 1)
    monkeypatch.setattr("pump.transfer.throttle.MOST_DEFERRALS", 1)
    monkeypatch.setattr("pump.sources.directory.poll.LONGEST_RETRY", 0.01)
    www = site.directory / "www"
    for number in range(10):
        write(www / f"d/f{number}.csv", mtime=OLD)
    cuts = ["/d/f7.csv"]

    def refuse(request):
        return request.path in cuts and cuts.pop() and 429

    async with odd.OddWeb(www, odd.bare_row, refuse) as server, site.pump(source={"poll": server.url}):
        await site.until(count=10)
    assert site.of_kind(Kind.DISCONNECTED)
    assert server.paths("GET").count("/") == 1
    assert len(server.paths("HEAD")) == 11


@pytest.mark.parametrize(
    "page",
    [
        b"<html>Please log in</html>",
        b'<h1>Index of /d</h1><a href="http://inner:8080/d/a">a</a> 2026-01-02 03:04 5',
        b'<h1>Index of /d</h1><a href="get?file=a">a</a> 2026-01-02 03:04 5',
    ],
    ids=["login", "another host", "queries"],
)
def test_a_page_that_is_not_understood_is_not_an_empty_directory(page):
    with pytest.raises(TransientError, match="not an index page"):
        index_page.parse(page, "http://host/d/")


def test_iis_is_read_in_any_letter_case_and_when_empty():
    head = b'<H1>host - /d/</H1><hr><pre><A HREF="/">[To Parent Directory]</A><br><br>'
    rows = b'Sunday, September 9, 2001  1:46 PM  93 <A HREF="/D/a">a</A><br>'
    assert index_page.parse(head, "http://host/d/") == ([], [])
    [entry], _ = index_page.parse(head + rows, "http://host/d/")
    assert (entry.path, entry.size, index_page.shown_time(entry.tag)) == ("a", 93, OLD - 40 + 12 * 3600)


@pytest.mark.parametrize(
    "when",
    [" 3月  4 07:30", "mars   4  2020", "4. Mär 07:30", "4 janv. 2020", "2026-03-04 07:30", " 3  4 07:30"],
)
def test_list_is_read_in_any_language(when):
    row = parse_list(f"-rw-r--r-- 1 1000 field staff 2048 {when} 12 a.csv")
    assert (row.name, row.size, row.when) == ("12 a.csv", 2048, when.strip())


def test_a_fact_of_mlsd_may_hold_a_space():
    assert parse_mlsd("size=5;type=file;UNIX.groupname=field staff; a b")[:3] == ("file", "a b", 5)


FTP_DIALECTS = {
    "odd lines": {"line": lambda path: f"{path.name.upper()};1 2-JAN-2026"},
    "no -a": {"replies": lambda command, place: command == "LIST -a" and "550 -a: no such file"},
    "only NLST": {"replies": lambda command, place: command.startswith("LIST") and "402 Not here"},
}


@pytest.mark.parametrize("dialect", [*FTP_DIALECTS, "EPSV blocked"])
async def test_an_ftp_dialect_is_found_and_then_remembered(site, www, stack, dialect):
    blocked = f"229 (|||{stack.enter_context(odd.closed_port())}|)"
    options = FTP_DIALECTS.get(dialect, {"replies": lambda command, place: command == "EPSV" and blocked})
    async with odd.OddFtp(www, **options) as server, site.pump(source={"poll": server.url, **QUICKLY}):
        await site.until_holding(TREE)
    assert server.commands.count("MLSD") == 1
    assert dialect != "EPSV blocked" or server.commands.count("EPSV") == 1
    assert not site.of_kind(Kind.ALARM)


async def test_an_unchanged_ftp_tree_costs_no_request_for_any_file(site, www):
    async with odd.OddFtp(www) as server, site.pump(source={"poll": server.url, **QUICKLY}):
        await site.until_holding(TREE)
        await eventually_async(lambda: server.commands.count("CWD /day/") > 3)
    assert sum(command.startswith("MDTM") for command in server.commands) == 2 * 3  # one, and two to fetch


@pytest.mark.parametrize(("reply", "is_empty"), [("550 No files found", True), ("550 Nothing", False)])
async def test_a_refused_list_is_an_empty_directory_only_if_it_says_so(site, www, reply, is_empty):
    async with (
        odd.OddFtp(www) as server,
        site.pump(source={"poll": server.url, **QUICKLY}, operations=MIRROR),
    ):
        await site.until_holding(TREE)
        server.replies = lambda command, place: command[:4] == "LIST" and place.name == "day" and reply
        await (site.until(count=3) if is_empty else site.until(Kind.ALARM, saying="Nothing"))
    assert (site.data / "day/b.csv").exists() != is_empty


async def test_an_ftp_server_that_says_450_and_does_not_replace_gets_each_version(site, www):
    async with (
        odd.OddFtp(www) as server,
        site.watching(download=False, send={"url": server.url}, operations=MIRROR),
    ):
        write(site.inbox / "a 1.csv", b"new")
        await site.until_holding(TREE | {"a 1.csv": b"new"}, www)
        await site.until()
        (www / "a 1.csv").unlink()
        (site.inbox / "a 1.csv").unlink()
        await site.until(count=2)
    assert sum(command.startswith("STOR") for command in server.commands) == 1


@pytest.mark.parametrize("long_names", [True, False])
async def test_sftp_needs_no_type_bits(site, www, long_names):
    def untyped(attributes):
        return asyncssh.SFTPAttrs(size=attributes.size, atime=0, mtime=attributes.mtime)

    class Untyped(asyncssh.SFTPServer):
        async def scandir(self, path):
            async for name in super().scandir(path):
                self.format_longname(name)
                yield asyncssh.SFTPName(
                    name.filename, name.longname if long_names else b"?", untyped(name.attrs)
                )

        def stat(self, path):
            return untyped(asyncssh.SFTPAttrs.from_local(super().stat(path)))

    async with odd.odd_sftp(www, Untyped) as remote, site.pump(source={"poll": remote["url"]}, remote=remote):
        await site.until_holding(TREE)


async def test_a_server_that_takes_each_file_at_once_never_gets_copy_after_copy(site, www):
    taken = []

    class Taking(asyncssh.SFTPServer):
        def close(self, file):
            super().close(file)
            taken.append(os.path.basename(os.fsdecode(file.name)))
            os.unlink(file.name)

        def fsetstat(self, file, attributes):
            raise asyncssh.SFTPFailure("no")

    write(site.inbox / "a")
    async with odd.odd_sftp(www, Taking) as remote:
        async with site.watching(download=False, remote=remote, send={"url": remote["url"]}):
            await site.until(Kind.OUTAGE, saying="set temporary = false")
            write(site.inbox / "b")
            await site.until(Kind.RETRY, count=5)
        assert len(taken) == 1
        async with site.watching(
            download=False, remote=remote, send={"url": remote["url"], "temporary": False}
        ):
            await site.until(count=2)
    assert sorted(taken[1:]) == ["a", "b"]


async def test_a_directory_that_is_removed_during_an_upload_does_not_stop_the_sending(site, www):
    removals = [www / "day"]

    class Wiped(asyncssh.SFTPServer):
        def close(self, file):
            super().close(file)
            while removals:
                shutil.rmtree(removals.pop())

    write(site.inbox / "day/a")
    async with (
        odd.odd_sftp(www, Wiped) as remote,
        site.watching(download=False, remote=remote, send={"url": remote["url"]}),
    ):
        await site.until()
    assert snapshot(www / "day") == {"a": b"content"}


async def test_new_files_of_a_long_listing_all_settle_before_the_next_one(site, www):
    for path in ("day/new", "slow/new"):
        write(www / path)

    async def dawdle(request):
        await asyncio.sleep(0.3 if request.path == "/slow/" else 0)

    async with (
        odd.OddWeb(www, refuse=dawdle) as server,
        site.pump(source={"poll": server.url, "every": "1h", "settle": "0.5s"}),
    ):
        await site.until(count=4)
    assert server.paths("GET").count("/slow/") == 2


async def test_a_polled_file_that_is_replaced_more_often_than_settle_is_delivered(site):
    www = site.directory / "www"
    www.mkdir()
    async with (
        odd.OddWeb(www) as server,
        site.pump(source={"poll": server.url, "every": "0.2s", "settle": "0.7s"}),
        asyncio.timeout(60),
    ):
        while not site.of_kind(Kind.DELIVERED):
            os.replace(write(site.directory / "next", os.urandom(100)), www / "latest")
            await asyncio.sleep(0.3)
    assert len((site.data / "latest").read_bytes()) == 100


@pytest.mark.parametrize("temporary", ["{name}.part", "tmp/{name}", False])
async def test_a_local_send_takes_a_temporary_name_too(site, temporary):
    write(site.inbox / "a")
    async with site.watching(download=False, send={"url": f"file://{site.data}", "temporary": temporary}):
        await site.until()
    assert {path: data for path, data in snapshot(site.data).items() if data} == {"a": b"content"}

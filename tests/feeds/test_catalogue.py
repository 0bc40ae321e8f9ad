import json
import time
from datetime import datetime

import pytest
from aiohttp import web

from pump import Kind
from pump.announcement.times import rfc3339
from pump.config.maps import CatalogueSettings
from tests.announcement import notices
from tests.sources.support import snapshot
from tests.support.process import run_pump
from tests.support.waiting import eventually_async

MAP = {"each": "files", "url": "href", "published": "time", "next": "more"}


class Catalogue:
    """Lists the files whose time is after `since`, three on a page."""

    def __init__(self, server):
        self.server = server
        self.records = []
        self.searches = []  # the `since` of each
        self.broken_from = None
        self.source = {"poll": server.url + "search?since={since}", "map": MAP, "every": "20ms"}
        server.files["search"] = self.search

    def add(self, name, age=0):
        self.server.files[f"files/{name}"] = b"content"
        self.records.append({"href": f"files/{name}", "time": time.time() - age})

    def search(self, request):
        since, start = datetime.fromisoformat(request.query["since"]), int(request.query.get("start", 0))
        self.searches += [] if start else [since.timestamp()]
        if self.broken_from is not None and start >= self.broken_from:
            return web.Response(status=500)
        found = [record for record in self.records if record["time"] >= since.timestamp()]
        more = str(request.rel_url.update_query(start=start + 3)) if found[start + 3 :] else None
        return {"files": found[start : start + 3], "more": more}

    async def searched_again(self):
        goal = len(self.searches) + 3
        await eventually_async(lambda: len(self.searches) >= goal)


@pytest.fixture
def catalogue(server):
    return Catalogue(server)


async def test_each_record_is_announced_once_over_pages_overlaps_and_restarts(site, catalogue):
    catalogue.add("before the first search", age=2 * 86_400)
    for number in range(8):
        catalogue.add(str(number), age=number * 1000)
    async with site.pump(source=catalogue.source, batch=2):
        await site.until(count=8)
        catalogue.add("listed-late", age=3000)
        await site.until(count=9)
    catalogue.add("while-stopped")
    async with site.pump(source=catalogue.source):
        await site.until(count=10)
        await catalogue.searched_again()
    assert site.announced() == [*"01234567", "listed-late", "while-stopped"]
    assert catalogue.searches[-1] - catalogue.searches[0] > 86_400 - 3600 - 2


async def test_the_cursor_stays_until_every_page_has_been_read(site, catalogue):
    for number in range(7):
        catalogue.add(str(number), age=20_000)
    catalogue.broken_from = 3
    async with site.pump(source=catalogue.source):
        await site.until(Kind.DISCONNECTED, saying="500")
        await catalogue.searched_again()
    assert len(set(catalogue.searches)) == 1
    catalogue.broken_from = None
    async with site.pump(source=catalogue.source):
        await site.until(count=7)
    assert site.announced() == list("0123456")


async def test_what_searches_no_longer_return_is_forgotten(site, catalogue):
    catalogue.add("a", age=10)
    catalogue.add("b", age=-1000)
    async with site.pump(source=catalogue.source | {"overlap": 0}):
        await site.until(count=2)
        await catalogue.searched_again()
        catalogue.records[0]["time"] = time.time() + 30  # revised
        await site.until(count=3)
        record = catalogue.records.pop(1)
        await catalogue.searched_again()
        catalogue.records.append(record)
        await site.until(Kind.DUPLICATE)
    assert site.announced() == ["a", "a", "b", "b"]


async def test_a_record_that_does_not_fit_waits_in_the_dead_list_for_a_better_map(site, catalogue):
    catalogue.add("good")
    catalogue.add("odd")
    catalogue.records[1]["link"] = catalogue.records[1].pop("href")
    async with site.pump(source=catalogue.source):
        await site.until()
        await catalogue.searched_again()
    [refused] = site.of_kind(Kind.REFUSED)
    assert "map.url ('href') gives nothing" in refused.detail
    catalogue.records.clear()
    (file := site.directory / "pump.toml").write_text(
        'state = "state"\n[[flow]]\nname = "f"\ndirectory = "data"'
    )
    assert run_pump("retry", "now", "--dead", file).returncode == 0
    async with site.pump(source=catalogue.source | {"map": MAP | {"url": "href || link"}}):
        await site.until(count=2)
    assert (site.data / "files/odd").read_bytes() == b"content"


@pytest.mark.parametrize(
    ("page", "cause"),
    [
        (lambda _: web.Response(text="<html>"), "not JSON"),
        (lambda _: {"error": "busy"}, "map.each ('files') gives nothing"),
        (lambda _: {"files": [], "padding": "x" * 3000}, "larger than the limit of 2,000 bytes"),
        (lambda _: {"files": [], "more": "search?again"}, "go in a circle"),
        (lambda _: {"files": [], "more": "file:///etc/hostname"}, "on another server"),
        (lambda _: {"files": [], "more": {"href": "search", "method": "PUT"}}, "cannot be followed"),
        (lambda _: {"files": [], "more": {"href": "search", "method": "POST", "merge": True}}, '"body"'),
        (lambda _: {"files": [], "more": {"href": "search", "method": "POST", "body": []}}, "$.body"),
        (lambda _: {"files": [], "more": {"href": "search", "headers": {"a": "b\r\nc: d"}}}, "plain text"),
    ],
    ids=["html", "error", "large", "circle", "elsewhere", "put", "nothing to merge", "body", "header"],
)
async def test_a_page_that_cannot_be_used_is_loud(site, server, monkeypatch, page, cause):
    monkeypatch.setattr("pump.sources.catalogue.LARGEST_PAGE", 2000)
    server.files["search"] = page
    async with site.pump(source={"poll": server.url + "search?key=SECRET", "map": MAP}):
        await site.until(Kind.DISCONNECTED, saying=cause)
    assert "SECRET" not in repr(site.events)
    assert len(server.asked) <= 2


@pytest.mark.parametrize("style", ["whole body", "merge", "header", "after a GET", "redirected"])
async def test_pages_are_followed_by_post(site, server, style):
    items, searches = [notices.stac_item(name, server.url) for name in "abcde"], []

    def search(request):
        is_post = request.method == "POST" and request.content_type == "application/json"
        terms = json.loads(request["body"]) if is_post else dict(request.query)
        start = int(request.headers.get("Page", terms.pop("token", 0)))
        searches.append((request.method, terms, request.headers.get("Authorization")))
        link = {"rel": "next", "href": server.url + "search", "method": "POST"}
        if style == "merge":
            link |= {"body": {"token": start + 2}, "merge": True}
        elif style == "header":
            link |= {"headers": {"Page": str(start + 2), "Authorization": "another"}, "merge": True}
        else:
            link |= {"body": terms | {"token": start + 2}}
        return {"features": items[start : start + 2], "links": [link] * (start + 2 < len(items))}

    server.files |= {
        "search": search,
        "old": lambda _: web.Response(status=301, headers={"Location": "search"}),
    }
    server.files |= {f"{name}/red.tif": b"content" for name in "abcde"}
    source = {"poll": server.url + ("old" if style == "redirected" else "search"), "map": "stac"}
    if style == "after a GET":
        source["poll"] += "?year={until:%Y}"
    else:
        source["body"] = {"year": "{until:%Y}"}
    async with site.pump(source=source):
        await site.until(count=5)
    methods = ["GET" if style == "after a GET" else "POST", "POST", "POST"]
    assert searches == [(method, {"year": time.strftime("%Y", time.gmtime())}, None) for method in methods]


def test_a_body_is_filled_at_any_depth_and_checked():
    body = {"filter": {"args": [{"interval": ["{since}", ".."]}, 10, True]}}
    filled = CatalogueSettings(poll="https://h/", map="stac", body=body).body_for(60, 120)
    assert filled == {"filter": {"args": [{"interval": ["1970-01-01T00:01:00Z", ".."]}, 10, True]}}
    with pytest.raises(ValueError, match=r"unknown field \{now\}"):
        CatalogueSettings(poll="https://h/", map="stac", body={"a": ["{now}"]})


async def test_a_catalogues_links_are_not_trusted(site, server):
    (secret := site.directory / "secret").write_text("secret")
    server.files["search"] = lambda _: {"files": [{"href": f"file://{secret}"}]}
    async with site.pump(source={"poll": server.url + "search", "map": MAP}):
        await site.until(Kind.REFUSED, saying="origins")
    assert not snapshot(site.data)


async def test_a_password_in_the_url_reaches_every_page(site, catalogue):
    for number in range(4):
        catalogue.add(str(number))
    url = catalogue.source["poll"].replace("://", "://user:SECRET@")
    async with site.pump(source=catalogue.source | {"poll": url}):
        await site.until(count=4)
    assert all("Authorization" in each.headers for each in catalogue.server.asked if each.path == "/search")
    assert "SECRET" not in repr(site.events)


async def test_a_revised_stac_item_is_fetched_again(site, server):
    items = [notices.stac_item("a", server.url)]
    server.files |= {"search": lambda _: {"features": items}, "a/red.tif": b"content"}
    async with site.pump(source={"poll": server.url + "search", "map": "stac", "every": "20ms"}):
        await site.until()
        server.files["a/red.tif"] = b"revised"
        items[0] = notices.stac_item("a", server.url, b"revised", rfc3339(time.time()))
        await site.until_holding({"a": None, "a/red.tif": b"revised"})


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("ftp://h/a", "must start with http"),
        ("https://h/{time}", "unknown field"),
        ("https://h/?t=a/#", "%23"),
    ],
)
def test_a_search_that_cannot_work_is_refused(url, cause):
    with pytest.raises(ValueError, match=cause):
        CatalogueSettings(poll=url, map="stac")

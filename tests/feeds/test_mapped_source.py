import uuid

from pump import Kind, MemoryBroker
from tests.support.process import run_pump

MAP = {"each": "batch.files", "url": "link.href", "size": "bytes", "id": "version"}


async def test_the_files_that_fit_are_fetched_and_the_rest_wait_for_a_better_map(site, server):
    server.files |= {"a": b"content", "b": b"content"}
    files = [{"link": {"href": f"{server.url}a"}, "bytes": 7, "version": 1}, {"url": f"{server.url}b"}]
    broker = MemoryBroker.named(name := uuid.uuid4().hex)
    async with site.pump(source={"url": f"memory://{name}", "map": MAP}):
        await site.until(Kind.CONNECTED)
        broker.post({"batch": {"files": []}})
        broker.post({"batch": {"files": files}})
        await site.until()
    [refused] = site.of_kind(Kind.REFUSED)
    assert "map.url ('link.href') gives nothing, not a URL (1 of its 2 files do not fit)" in refused.detail
    file = site.directory / "pump.toml"
    file.write_text('state = "state"\n[[flow]]\nname = "f"\ndirectory = "data"')
    assert run_pump("retry", "now", "--dead", file).returncode == 0
    async with site.pump(source={"url": f"memory://{name}", "map": MAP | {"url": "link.href || url"}}):
        await site.until(count=2)
    assert server.downloads() == ["a", "b"]


async def test_files_that_differ_only_in_their_query_are_not_versions_of_one(site, server):
    server.files["get"] = lambda request: request.query["n"]
    broker = MemoryBroker.named(name := uuid.uuid4().hex)
    async with site.pump(source={"url": f"memory://{name}", "map": {"url": "u", "published": "t"}}):
        await site.until(Kind.CONNECTED)
        for number in 1, 2:
            broker.post({"u": f"{server.url}get?n={number}", "t": 1000})
        await site.until(count=2)

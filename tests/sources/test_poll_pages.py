"""A poll that is given another page in place of an index."""

from pump import Kind
from tests.faults.origin import Origin
from tests.sources.support import EVERYTHING, snapshot, write
from tests.support.waiting import eventually_async

INDEX = b'<html>Index of /<a href="a.csv">a.csv</a> 09-Sep-2001 01:46 7</html>'
SORRY = b'<html><h1>Down for maintenance</h1><a href="/contact.html">Contact us</a></html>'


async def test_a_maintenance_page_with_a_link_removes_nothing(site):
    write(site.directory / "www/a.csv")
    with Origin(site.directory / "www") as origin:
        origin.faults[""] = lambda request, content: request.answer(INDEX)
        source = {"poll": origin.url, "every": "50ms", "settle": "50ms"}
        async with site.pump(source=source, operations=EVERYTHING, mask={"accept": "csv$"}):
            await site.until()
            origin.faults[""] = lambda request, content: request.answer(SORRY, Content_Type="text/html")
            await eventually_async(lambda: site.of_kind(Kind.DISCONNECTED) or not snapshot(site.data))
    assert snapshot(site.data) == {"a.csv": b"content"}


async def test_a_maintenance_page_at_the_start_removes_nothing(site):
    write(site.directory / "www/a.csv")
    with Origin(site.directory / "www") as origin:
        origin.faults[""] = lambda request, content: request.answer(INDEX)
        flow = {"source": {"poll": origin.url, "every": "50ms", "settle": "50ms"}, "mask": {"accept": "csv$"}}
        async with site.pump(operations=EVERYTHING, **flow):
            await site.until()
        origin.faults[""] = lambda request, content: request.answer(SORRY, Content_Type="text/html")
        async with site.pump(operations=EVERYTHING, **flow):
            await eventually_async(lambda: site.of_kind(Kind.DISCONNECTED) or not snapshot(site.data))
        assert snapshot(site.data) == {"a.csv": b"content"}

        async with site.pump(**flow):  # the way out, which the error names
            await site.until(Kind.REJECTED)
        async with site.pump(operations=EVERYTHING, **flow):
            await site.until(Kind.CONNECTED, 3)
    assert len(site.of_kind(Kind.DISCONNECTED)) == 1

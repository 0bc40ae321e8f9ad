"""A poll that meets a failing directory."""

import time

from pump.config.sources import PollSettings
from tests.faults.origin import Origin, status
from tests.sources.support import write
from tests.support.waiting import eventually_async

DAY = 86_400
INDEX = b'<html>Index of <a href="a.csv">a.csv</a> 09-Sep-2001 01:46 7</html>'


async def test_a_dated_directory_that_failed_is_not_left_behind(site, monkeypatch):
    www, today, real = site.directory / "www", time.time(), PollSettings.directories
    days = [time.strftime("%Y%m%d/", time.gmtime(today + n * DAY)) for n in range(5)]
    stopped, shift = float("inf"), 0

    def directories(self, since, until):
        """Whatever is asked about after the pump's first run is that many days later."""
        return real(self, today + shift * DAY * (since > stopped), today + shift * DAY)

    def index(request, content):
        request.answer(INDEX)

    def fails_once(request, content):
        origin.faults[request.name] = index
        status(500)(request, content)

    monkeypatch.setattr(PollSettings, "directories", directories)
    with Origin(www) as origin:
        for day in days:
            write(www / day / "a.csv")
            origin.faults[day] = index
        source = {"poll": origin.url + "{time:%Y%m%d}/", "every": "50ms", "settle": "50ms"}
        async with site.pump(source=source):
            await site.until()
        stopped, shift = time.time(), 4
        origin.faults[days[1]] = fails_once
        async with site.pump(source=source):
            await site.until(count=4)
            await eventually_async(lambda: origin.asked[days[4]] > 20)
    assert [day for day in days if not (site.data / day / "a.csv").exists()] == []

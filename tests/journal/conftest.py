import hashlib

import pytest

from pump import Announcement, Checksum, Flow, Settings
from pump.flow.stages.filter import Filter
from pump.item import LAND
from pump.journal import open_journal
from pump.journal.items.claims import ClaimEnd, ClaimResult
from pump.routing.origins import Trust

NOW = 1_000_000.0
ORIGIN = "https://one"


@pytest.fixture(params=["sqlite", "postgresql"])
def settings(request, tmp_path):
    url = request.getfixturevalue("database").url if request.param == "postgresql" else None
    return Settings(state=tmp_path / "state", journal=url)


@pytest.fixture
async def journal(settings):
    async with open_journal(settings) as journal:
        yield journal


class Desk:
    """One flow's side of a journal, with a clock that only the test moves."""

    def __init__(self, journal, **flow):
        self.flow = Flow(**{"name": "f", "directory": "/data"} | flow)
        self.items = journal.items(self.flow)
        self.now = NOW

    async def admit(self, path="x", content="a", published=1.0, origin=ORIGIN, inline=False):
        checksum = Checksum("md5", hashlib.md5(content.encode()).digest())
        announcement = Announcement(
            base_url=origin,
            rel_path=path,
            published=published,
            checksum=checksum,
            content=content.encode() if inline else None,
        )
        filtered = Filter(self.flow).judge(announcement, Trust.PRIVATE, self.now)
        [verdict], _ = await self.items.admit(filtered.candidates, [], self.now)
        return verdict.kind

    async def claim(self, origin=ORIGIN, limit=100):
        fresh, retried = await self.items.claim(origin, self.now, limit=limit, retries=limit)
        return fresh + retried

    async def hold(self, item):
        [grant] = await self.items.lock_paths([item], self.now)
        return grant

    def land(self, item):
        item.landed_path = item.location
        item.done.add(LAND)

    async def end(self, item, end=ClaimEnd.FINISH, wait=10, **more):
        if end in (ClaimEnd.RETRY, ClaimEnd.DEAD):
            item.attempts += 1
        due = self.now + wait if end is ClaimEnd.RETRY else None
        [result] = await self.items.settle([ClaimResult(item, end, LAND, "it failed", due, **more)], self.now)
        return result


@pytest.fixture
def desk(journal):
    return Desk(journal)

"""The two things that are done through pump's own code: filling a journal, and timing one alone."""

import asyncio
import hashlib
import time

import uvloop

from bench.outcomes import Wrong
from pump.announcement import Announcement, Checksum
from pump.config.endpoint import Endpoint
from pump.config.settings import Settings
from pump.item import LAND, DownloadUrl, WorkItem
from pump.journal import open_journal
from pump.journal.items.admission import Candidate
from pump.journal.items.claims import ClaimEnd, ClaimResult
from pump.routing.origins import Trust
from pump.routing.versions import digest
from tests.servers.base import HOST, free_port

FILL_AT_ONCE = 2000
BATCHES_IN_FLIGHT = 4  # as a flow has one at each stage


def _batches(flow, count, size):
    """Items for an origin at which nothing listens."""
    base_url = f"http://{HOST}:{free_port()}/"
    origin, now = Endpoint.parse(base_url).server, time.time()

    def candidate(number):
        path = f"backlog/{number % 10}/{number:07}.dat"
        checksum = Checksum("sha512", hashlib.sha512(path.encode()).digest())
        item = WorkItem(
            flow=flow.name,
            announcement=Announcement(base_url=base_url, rel_path=path, size=9300, checksum=checksum),
            link=DownloadUrl(base_url + path, origin, Trust.PRIVATE),
            root=flow.root,
            location=f"{flow.root}/{path}",
            key=digest(flow.name, path),
            rank=now,
        )
        return Candidate(item, now)

    for start in range(0, count, size):
        yield [candidate(number) for number in range(start, min(start + size, count))]


async def _admit_and_claim(items, batch):
    await items.admit(batch, [], time.time())
    claimed = await items.claim(batch[0].item.link.origin, time.time(), limit=len(batch), retries=0)
    return claimed.fresh


def fill(settings_file, count):
    """Leave this many items in the journal, each of which has failed once and is due again."""
    uvloop.run(_fill(Settings.load(settings_file), count))


async def _fill(settings, count):
    [flow] = settings.flow
    async with open_journal(settings) as journal:
        items = journal.items(flow)
        for batch in _batches(flow, count, FILL_AT_ONCE):
            claimed, now = await _admit_and_claim(items, batch), time.time()
            for item in claimed:
                item.attempts, item.failing_since = 1, now
            await items.settle(
                [ClaimResult(item, ClaimEnd.RETRY, LAND, "refused", now) for item in claimed], now
            )
        if (waiting := await items.count()) != count:
            raise Wrong(f"{waiting} items wait in the journal, not {count}")


def ceiling(stage, name, home):
    """Items a second through the four durable transactions of a delivery, from one process."""
    table = {"state": home / "state", "flow": [{"name": "bench", "directory": str(home / "data")}]}
    if name == "postgresql":
        table["journal"] = stage.enter_context(stage.servers.postgresql.database()).url
    count = stage.workload.messages
    seconds = uvloop.run(_time_deliveries(Settings.model_validate(table), count))
    return {"per_second": count / seconds, "messages": count}


async def _time_deliveries(settings, count):
    [flow] = settings.flow
    batches = iter(list(_batches(flow, count, flow.batch)))
    async with open_journal(settings) as journal:
        items = journal.items(flow)
        start = time.perf_counter()
        finished = await asyncio.gather(*(_deliver(items, batches) for _ in range(BATCHES_IN_FLIGHT)))
        seconds = time.perf_counter() - start
        if sum(finished) != count or await items.count():
            raise Wrong(f"the journal finished {sum(finished)} items of {count}")
    return seconds


async def _deliver(items, batches):
    finished = 0
    for batch in batches:
        claimed = await _admit_and_claim(items, batch)
        await items.lock_paths(claimed, time.time())
        for item in claimed:
            item.landed_path = item.location
            item.done.add(LAND)
        ends = await items.settle([ClaimResult(item, ClaimEnd.FINISH) for item in claimed], time.time())
        finished += ends.count(ClaimEnd.FINISH)
    return finished

"""The second feed of `pump demo --watch`: some days of tides, and a large file that comes slowly."""

import asyncio
import itertools
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from aiohttp import web

from pump import Announcement, MemoryBroker
from pump.announcement import encode, topic_for

DAYS = 5
PORTS = ("Halifax", "Québec", "Rimouski")
PIECE, PIECES = bytes(100_000), 200  # of the large file, at five a second


async def answer(request: web.BaseRequest) -> web.StreamResponse:
    if "seabed" not in request.path:
        return web.Response(body=request.path.encode())
    response = web.StreamResponse(headers={"Content-Length": str(len(PIECE) * PIECES)})
    try:
        await response.prepare(request)
        for _ in range(PIECES):
            await response.write(PIECE)
            await asyncio.sleep(0.2)
    except ConnectionError:  # pump is stopping
        pass
    return response


async def announce(url: str, directory: Path) -> None:
    """Yesterday's model run will fail once, and so will the archiving of some of today's files."""

    def post(path: str) -> None:
        announcement = Announcement(base_url=url, rel_path=f"ocean/{path}", published=time.time())
        MemoryBroker.named("ocean-service").post(
            encode(announcement, "v03", topic_for(announcement, "v03", None))
        )

    days = [f"{datetime.now(UTC) - timedelta(days=ago):%Y%m%d}" for ago in reversed(range(DAYS))]
    (directory / f"storm-{days[-2]}").touch()
    for day, port, hour in itertools.product(days, PORTS, range(0, 24, 3)):
        post(f"{day}_{port}_{hour:02}.nc")
        await asyncio.sleep(0.02)
    while True:
        post("seabed.bin")
        await asyncio.sleep(45)

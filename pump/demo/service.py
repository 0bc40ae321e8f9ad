"""A made-up weather service: a web server on loopback, and announcements on the in-process broker."""

import asyncio
import contextlib
import hashlib
import json
import random
import time
from collections.abc import AsyncIterator, Iterator

import msgspec
from aiohttp import web

from pump import Announcement, Checksum, MemoryBroker
from pump.announcement import encode, topic_for
from pump.demo import ocean

STATIONS = 150
CORRUPTED, REPEATED, BROKEN = 20, 30, 40  # the stations to which something happens


class WeatherService:
    """A made-up weather service that serves and announces the demo's files."""

    def __init__(self) -> None:
        self._broker = MemoryBroker.named("weather-service")
        self._files: dict[str, bytes] = {}
        self._to_corrupt: set[str] = set()
        self._url = ""

    @contextlib.asynccontextmanager
    async def serving(self) -> AsyncIterator[str]:
        runner = web.ServerRunner(web.Server(self._answer, access_log=None), shutdown_timeout=0.1)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            self._url = f"http://127.0.0.1:{runner.addresses[0][1]}/"
            yield self._url
        finally:
            await runner.cleanup()

    async def _answer(self, request: web.BaseRequest) -> web.StreamResponse:
        path = request.path.lstrip("/")
        if path.startswith("ocean/"):
            return await ocean.answer(request)
        if path not in self._files:
            return web.Response(status=404)
        if path in self._to_corrupt:
            self._to_corrupt.remove(path)
            return web.Response(body=self._files[path][::-1])
        return web.Response(body=self._files[path])

    def cycle(self, run: int) -> list[Announcement]:
        """Make one cycle's files. One of them will arrive damaged at first, and one is announced twice."""
        self._files = {path: body for path, body in self._files.items() if f"{run - 1:04}_" in path}
        announcements = [self._offer(path, body) for path, body in _products(run)]
        self._to_corrupt.add(announcements[CORRUPTED].rel_path)
        announcements.append(announcements[REPEATED])
        return random.sample(announcements, len(announcements))

    async def announce(self, announcements: list[Announcement], seconds: float) -> None:
        for announcement in announcements:
            fresh = msgspec.structs.replace(announcement, published=time.time())
            self._broker.post(encode(fresh, "v03", topic_for(fresh, "v03", None)))
            await asyncio.sleep(random.expovariate(len(announcements) / seconds))

    def _offer(self, path: str, body: bytes) -> Announcement:
        self._files[path] = body
        checksum = Checksum("sha512", hashlib.sha512(body).digest())
        return Announcement(base_url=self._url, rel_path=path, size=len(body), checksum=checksum)


def _products(run: int) -> Iterator[tuple[str, bytes]]:
    for station in range(STATIONS):
        celsius = -999 if station == BROKEN else round(random.gauss(8, 9), 1)
        yield (
            f"obs/{run:04}_station{station:03}.json",
            json.dumps({"station": station, "celsius": celsius}).encode(),
        )
    for hour in range(1, 9):
        yield f"radar/{run:04}_{hour:03}.png", random.randbytes(2000)
        for variable in ("wind", "rain", "pressure"):
            yield f"model/{run:04}_{variable}_{hour:03}.grib2", random.randbytes(200_000)

"""`monitor`: the status page, /metrics and /healthz. Nothing here can change anything."""

import asyncio
import contextlib
import ipaddress
import itertools
import json
import logging
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from importlib import resources

import msgspec
from aiohttp import web

from pump.config.endpoint import hide_secrets
from pump.config.operating import Address
from pump.errors import PumpError
from pump.journal.retries import Selection
from pump.monitor.metrics import exposition
from pump.monitor.vitals import Pace
from pump.monitor.watch import if_answered
from pump.service.commands.history import tell_stories
from pump.service.commands.status import read_status
from pump.service.commands.workflow import list_sets, read_checklist
from pump.service.control import Desk

DEAD_SHOWN = 20
STORIES_SHOWN = 20
ENDED_SETS_SHOWN = 3
LONGEST_SECTION = 4000  # of the checklist
POINTS = 150  # on a chart, at most
_FILES = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_SECRET = re.compile(
    r'(?i)("[^"\n]*(?:password|passwd|passphrase|secret|token|api_?key)[^"\n]*": )"(?:[^"\\]|\\.)*"'
)

logger = logging.getLogger("pump")
Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


@contextlib.asynccontextmanager
async def serving(address: Address, desk: Callable[[], Desk]) -> AsyncIterator[str]:
    """Yield the page's URL."""
    site = _Site(desk, private=_is_loopback(address.host))
    app = web.Application(middlewares=[site.guard])
    routes = {
        "/healthz": site.health,
        "/metrics": site.metrics,
        "/api/status": site.status,
        "/api/why": site.why,
    }
    app.add_routes(
        web.get(path, handler) for path, handler in (dict.fromkeys(_FILES, _file) | routes).items()
    )
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1, handler_cancellation=True)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, *address).start()
        except OSError as error:
            raise PumpError(f"monitor: cannot listen on {address}: {error.strerror}") from None
        url = f"http://{Address(address.host, runner.addresses[0][1])}/"
        logger.info("the status page is at %s", url)
        yield url
    finally:
        await runner.cleanup()


class _Site:
    def __init__(self, desk: Callable[[], Desk], private: bool) -> None:
        self._desk = desk
        self._private = private
        self._searching = asyncio.Lock()  # however many people search, the flows feel only one

    @web.middleware
    async def guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        # Some web site may give its own name a loopback address, to read this through a visitor's browser.
        if self._private and request.path.startswith("/api/") and not _is_loopback(request.url.host or ""):
            raise web.HTTPForbidden(text="this monitor is on a loopback address: ask for it as localhost")
        try:
            response = await handler(request)
        except PumpError as error:
            response = web.Response(status=503, text=str(error))
        response.headers.update(_HEADERS)
        return response

    async def health(self, _: web.Request) -> web.Response:
        watch = self._desk().running.watch
        status = watch.merged([watch.snapshot()])
        flows = {name: {"state": flow.state, "reason": flow.reason} for name, flow in status.flows.items()}
        answer = {"healthy": status.healthy, "state": status.state, "flows": flows}
        return _json(answer, status=200 if status.healthy else 503)

    async def metrics(self, _: web.Request) -> web.Response:
        watch = self._desk().running.watch
        body = exposition(await watch.own_status(), watch.tally.flows)
        return web.Response(body=body, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})

    async def status(self, _: web.Request) -> web.Response:
        desk = self._desk()
        status, charts = await read_status(desk), {}
        for flow in desk.settings.flow:
            samples = list(desk.running.watch.vitals[flow.name].samples)
            thinned = samples[:: -(1 + len(samples) // POINTS)][::-1]
            charts[flow.name] = list(itertools.starmap(Pace.between, itertools.pairwise(thinned)))
        dead, sets, checklist = [], [], {}
        async with if_answered():
            for name in (name for name, flow in status.flows.items() if flow.dead):
                dead += await desk.journal.retries.find(Selection(flow=name, state="dead"), DEAD_SHOWN)
            sets = await list_sets(desk, limit=len(status.sets) + ENDED_SETS_SHOWN)
            checklist = await read_checklist(desk)
        return _json(
            {
                "status": status,
                "charts": charts,
                "dead": [
                    msgspec.structs.replace(each, message=None) for each in dead
                ],  # it may hold anything
                "sets": sets,
                "checklist": [(name, _shown(value)) for name, value in checklist.items()],
            }
        )

    async def why(self, request: web.Request) -> web.Response:
        async with self._searching:
            text = request.query.get("text", "")
            return _json(await tell_stories(self._desk(), text=text, flow=None, limit=STORIES_SHOWN))


async def _file(request: web.Request) -> web.Response:
    name, kind = _FILES[request.path]
    return web.Response(
        text=(resources.files("pump.monitor") / "page" / name).read_text("utf-8"), content_type=kind
    )


def _shown(section: object) -> str:
    """A worker may have reported its login along with its result."""
    text = hide_secrets(_SECRET.sub(r'\1"***"', json.dumps(section, indent=2, ensure_ascii=False)))
    return text[:LONGEST_SECTION] + "…" * (len(text) > LONGEST_SECTION)


def _json(value: object, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), status=status, content_type="application/json")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"

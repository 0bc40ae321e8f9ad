"""`monitor`: the status page, /metrics and /healthz. Nothing here can change anything."""

import asyncio
import contextlib
import ipaddress
import itertools
import logging
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from importlib import resources

import msgspec
from aiohttp import web

from pump.config.operating import Address
from pump.errors import PumpError
from pump.monitor.counters import FlowCounters
from pump.monitor.flow_health import Rates, Sample
from pump.monitor.metrics import exposition
from pump.monitor.status import Status, merge
from pump.service.commands.history import file_histories
from pump.service.commands.monitor import Counted, read_page
from pump.service.instances import InstanceSnapshots, PumpGroup, absent

STORIES_SHOWN = 20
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

logger = logging.getLogger("pump")
Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


@contextlib.asynccontextmanager
async def serving(address: Address, group: PumpGroup) -> AsyncIterator[str]:
    """Yield the page's URL."""
    site = _Site(group, private=_is_loopback(address.host))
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
    """The handlers of the status page, the health check and the metrics."""

    def __init__(self, group: PumpGroup, private: bool) -> None:
        self._group = group
        # Of instances that have ended too, since a counter must never go down.
        self._counted: dict[tuple[int, float], dict[str, Counted]] = {}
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
        status = self._own_status(await self._group.shares())
        flows = {name: {"state": flow.state, "reason": flow.reason} for name, flow in status.flows.items()}
        answer = {"healthy": status.healthy, "state": status.state, "flows": flows}
        tasks = {name: advice for pump in status.pumps for name, advice in pump.stranded_tasks.items()}
        return _json(
            answer
            | {key: value for key, value in (("absent", status.absent), ("stranded_tasks", tasks)) if value},
            status=200 if status.healthy else 503,
        )

    async def metrics(self, _: web.Request) -> web.Response:
        shares = await self._group.shares(fresh=True)
        pids = {}
        for instance, share in shares.items():
            if share and (process := share.snapshot.process):
                pids[instance], self._counted[process.pid, process.started_at] = process.pid, share.counters
        counters = defaultdict[str, FlowCounters](FlowCounters)
        for counted in self._counted.values():
            for name, (counts, size, lag_sum, lag_count) in counted.items():
                counters[name] = counters[name].plus(FlowCounters(Counter(counts), size, lag_sum, lag_count))
        body = exposition(self._own_status(shares), counters, pids)
        return web.Response(body=body, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})

    def _own_status(self, shares: InstanceSnapshots) -> Status:
        """Without the other hosts of the journal, whose health and counters are their own."""
        there = [share for share in shares.values() if share]
        names = [flow.name for flow in self._group.settings.flow]
        status = merge(
            [share.snapshot for share in there], names, there[0].counts if there else {}, time.time()
        )
        return status.lacking(absent(shares))

    async def status(self, _: web.Request) -> web.Response:
        page, shares = await self._group.ask(read_page), await self._group.shares(charts=True)
        there = [share for share in shares.values() if share]
        charts = {
            flow.name: _chart([share.samples.get(flow.name, []) for share in there])
            for flow in self._group.settings.flow
        }
        return _json(
            msgspec.structs.asdict(page) | {"status": page.status.lacking(absent(shares)), "charts": charts}
        )

    async def why(self, request: web.Request) -> web.Response:
        async with self._searching:
            text = request.query.get("text", "")
            return _json(await self._group.ask(file_histories, text=text, flow=None, limit=STORIES_SHOWN))


def _chart(series: list[list[Sample]]) -> list[Rates]:
    """Each instance takes a sample a second. Before its first, it had done nothing."""
    newest_first = itertools.zip_longest(*map(reversed, series))
    moments = ([sample for sample in moment if sample] for moment in newest_first)
    sums = [Sample(moment[0].time, *map(sum, list(zip(*moment, strict=True))[1:])) for moment in moments]
    thinned = sums[:: 1 + len(sums) // POINTS][::-1]
    return list(itertools.starmap(Rates.between, itertools.pairwise(thinned)))


async def _file(request: web.Request) -> web.Response:
    name, kind = _FILES[request.path]
    return web.Response(
        text=(resources.files("pump.monitor") / "page" / name).read_text("utf-8"), content_type=kind
    )


def _json(value: object, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), status=status, content_type="application/json")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"

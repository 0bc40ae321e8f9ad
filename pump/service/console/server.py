"""`monitor`: the web server of the console, /metrics and /healthz."""

import contextlib
import ipaddress
import logging
import socket
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from urllib.parse import urlsplit

from aiohttp import web

from pump.background import in_thread
from pump.config.operating import Address
from pump.errors import PumpError
from pump.monitor.counters import FlowCounters
from pump.monitor.metrics import exposition
from pump.monitor.status import Status, merge
from pump.service.commands.monitor import Counted
from pump.service.console import tokens
from pump.service.console.site import Console, json_response
from pump.service.instances import InstanceSnapshots, PumpGroup, absent

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
    "X-Pump": "1",  # by which the page tells pump's answers from a proxy's
}
_FOR_ANY_HOST = ("/healthz", "/metrics")
_WRONG_HOST = (
    "pump does not answer to this host name. Behind a proxy, or under a name of your own, "
    "set console_url to the address that you use.\n"
)

logger = logging.getLogger("pump")
Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


@contextlib.asynccontextmanager
async def serving(address: Address, group: PumpGroup) -> AsyncIterator[str]:
    """Yield the page's URL."""
    site, console = _Site(group, address), Console(group)
    app = web.Application(middlewares=[site.guard])
    app.on_response_prepare.append(_add_headers)
    app.add_routes([web.get("/healthz", site.health), web.get("/metrics", site.metrics), *console.routes()])
    with contextlib.suppress(
        PumpError
    ):  # now, as the disk may be full when a login is needed. That reports it
        await in_thread(tokens.ensure_key, group.settings.state)
    # A handler goes on when its client leaves, so that a closed tab does not end an action half way.
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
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
        await console.backfills.close()


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


class _Site:
    """The health check, the metrics, and what every request passes through."""

    def __init__(self, group: PumpGroup, address: Address) -> None:
        self._group = group
        # Of instances that have ended too, since a counter must never go down.
        self._counted: dict[tuple[int, float], dict[str, Counted]] = {}
        self._address = address

    @web.middleware
    async def guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path not in _FOR_ANY_HOST and not self._is_own_name(request.headers.get("Host", "")):
            return web.Response(status=403, text=_WRONG_HOST)
        try:
            return await handler(request)
        except PumpError as error:
            return web.Response(status=503, text=str(error))

    async def health(self, _: web.Request) -> web.Response:
        status = self._own_status(await self._group.shares())
        flows = {name: {"state": flow.state, "reason": flow.reason} for name, flow in status.flows.items()}
        answer = {"healthy": status.healthy, "state": status.state, "flows": flows}
        tasks = {name: advice for pump in status.pumps for name, advice in pump.stranded_tasks.items()}
        extras = {"absent": status.absent, "stranded_tasks": tasks, "late": status.late}
        return json_response(
            answer | {key: value for key, value in extras.items() if value},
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
            for name, (counts, size, lag_sum, lag_count, streamed) in counted.items():
                counters[name] = counters[name].plus(
                    FlowCounters(Counter(counts), size, lag_sum, lag_count, streamed)
                )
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

    def _is_own_name(self, header: str) -> bool:
        """A web site can point a name of its own here, to read the console through a visitor's browser."""
        try:
            host = (urlsplit(f"//{header}").hostname or "").removesuffix(".")
        except ValueError:
            return False
        with contextlib.suppress(ValueError):
            return bool(ipaddress.ip_address(host))
        public = urlsplit(self._group.settings.console_url or "").hostname
        return "." not in host or host in (public, self._address.host.lower(), socket.gethostname().lower())

"""The console's addresses: its pages, their JSON, and the actions."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from functools import partial
from importlib import resources
from urllib.parse import urlencode

import msgspec
from aiohttp import web

from pump.background import in_thread
from pump.errors import PumpError, SettingsError, UnavailableError
from pump.monitor.attention import concerns
from pump.monitor.status import Status
from pump.service.commands.history import file_histories
from pump.service.commands.status import read_status
from pump.service.console import tokens
from pump.service.console.actions import ACTIONS
from pump.service.console.backfills import Backfills
from pump.service.console.rendering import render
from pump.service.console.views import STORIES, VIEWS
from pump.service.console.visit import NoSuchPageError, NotLoggedInError, Visit
from pump.service.instances import PumpGroup

PAGE_TIMEOUT = 10.0
_FILES = {"page.css": "text/css", "page.js": "text/javascript"}
_STATUSES = (
    (NotLoggedInError, 401),
    (NoSuchPageError, 404),
    (SettingsError, 400),
    (UnavailableError, 503),
    (PumpError, 409),
)


def json_response(value: object, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), status=status, content_type="application/json")


class Console:
    """Answers the requests of browsers and of the JSON API."""

    def __init__(self, group: PumpGroup) -> None:
        self._group = group
        self.backfills = Backfills()
        self._searching = asyncio.Lock()  # however many people search everything, the flows feel only one

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/", partial(self._page, "status")),
            *(web.get(f"/{name}", partial(_file, name)) for name in _FILES),
            *(web.get(f"/{name}", partial(self._page, name)) for name in VIEWS),
            *(web.get(f"/api/{name}", partial(self._api, partial(self._values, name))) for name in VIEWS),
            web.get("/api/why", partial(self._api, self._why)),
            web.post("/api/actions/{name}", partial(self._api, partial(_act, preview=False))),
            web.post("/api/actions/{name}/preview", partial(self._api, partial(_act, preview=True))),
        ]

    async def _visit(self, request: web.Request) -> Visit:
        """A browser never adds the token by itself, as it would a cookie: no other site can act with it."""
        token, state = request.headers.get(tokens.HEADER), self._group.settings.state
        login = await in_thread(tokens.verify, state, token, time.time()) if token else None
        return Visit(request, self._group, self.backfills, login)

    async def _status(self, visit: Visit) -> Status:
        return (await visit.ask(read_status, fresh=False)).lacking(await self._group.absent())

    async def _values(self, name: str, visit: Visit, status: Status | None = None) -> dict[str, object]:
        status = status or await self._status(visit)
        if visit.seconds is None:
            async with self._searching:
                return await VIEWS[name](visit, status)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(PAGE_TIMEOUT):
                return await VIEWS[name](visit, status)
        raise UnavailableError(f"The journal has not answered in {PAGE_TIMEOUT:.0f} s.")

    async def _page(self, name: str, request: web.Request) -> web.Response:
        if name == "status" and (text := request.query.get("file")):  # a search's address in 0.1.0
            return web.Response(status=302, headers={"Location": f"files?{urlencode({'text': text})}"})
        visit, code = await self._visit(request), 200
        status = await self._status(visit)
        common = {
            "status": status,
            "attention": concerns(status),
            "login": visit.login,
            "settings": self._group.settings,
            "page": name,
        }
        try:
            values = await self._values(name, visit, status)
        except PumpError as error:
            name, values, code = "error", {"error": str(error)}, _status_of(error)
        return web.Response(text=render(name, common | values), status=code, content_type="text/html")

    async def _api(self, answer: Callable[[Visit], Awaitable[object]], request: web.Request) -> web.Response:
        try:
            return json_response(await answer(await self._visit(request)))
        except PumpError as error:
            return json_response({"error": str(error)}, _status_of(error))

    async def _why(self, visit: Visit) -> object:
        async with self._searching:
            text = visit.request.query.get("text", "")
            return await visit.ask(file_histories, text=text, flow=None, limit=STORIES)


async def _act(visit: Visit, *, preview: bool) -> object:
    visit.require_login()
    if not (kind := ACTIONS.get(visit.request.match_info["name"])):
        raise NoSuchPageError(f"There is no such action. There are: {', '.join(ACTIONS)}.")
    try:
        action = msgspec.json.decode(await visit.request.read(), type=kind)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise SettingsError(f"The arguments are wrong: {error}") from None
    return await (action.preview(visit) if preview else action.run(visit))


async def _file(name: str, _: web.Request) -> web.Response:
    text = (resources.files("pump.monitor") / "page" / name).read_text("utf-8")
    return web.Response(text=text, content_type=_FILES[name])


def _status_of(error: PumpError) -> int:
    return next(status for kind, status in _STATUSES if isinstance(error, kind))

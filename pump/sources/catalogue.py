"""A catalogue that is searched again and again, page by page."""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from functools import partial
from urllib.parse import urljoin

import msgspec

from pump.announcement.model import Arrival
from pump.background import in_thread
from pump.config.endpoint import Endpoint, redact
from pump.config.maps import LARGEST_PAGE, CatalogueSettings
from pump.config.sources import with_password
from pump.connections.addresses import has_public_address
from pump.errors import PermanentError, TransientError, UnavailableError
from pump.routing.origins import Trust, UrlPolicy
from pump.sources.base import Feed, SourceContext
from pump.sources.mapped import mapper_of
from pump.sources.pages import PageLink, PageRequest, is_plain
from pump.transfer.http.client import HttpClient
from pump.transfer.throttle import within

MOST_PAGES = 10_000
LONGEST_RETRY = 30.0
CURSOR = "searched until"  # the other entries of the store are the digests of what has been announced


@dataclass
class _Search:
    """One reading of all the pages for a period."""

    until: float
    request: PageRequest | None  # of the next page; None after the last
    asked: set[bytes] = field(default_factory=set)


class CatalogueFeed:
    """The source that announces what is new in a catalogue. A Source, and its own Feed.

    The cursor moves only when a whole search is in the journal, so one that is cut short is made again. What
    has been announced is remembered for as long as searches return it, so the overlap repeats nothing.
    """

    exclusive = True
    short_queue = False

    def __init__(self, settings: CatalogueSettings, context: SourceContext) -> None:
        name, self._mapper = mapper_of(settings, context.flow)
        self.name = f"poll {name}"
        self.trust = Trust.PUBLIC  # its links are a feed's, and not the settings'
        self._settings = settings
        self._place = settings.urls[0]
        self._clients = context.clients
        self._store = context.store(f"catalogue {context.flow.name} {name}")
        self._cursor = 0.0
        self._seen: dict[str, float] = {}  # when a search last returned each
        self._search: _Search | None = None
        self._ready: list[tuple[str, Arrival]] = []
        self._taken: list[str] = []
        self._next_search = 0.0

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[Feed]:
        await self._until_due()
        self.trust = Trust.PUBLIC if await has_public_address(self._place.host) else Trust.PRIVATE
        notes, now, settings = await self._store.read(), time.time(), self._settings
        if CURSOR not in notes:
            notes[CURSOR] = repr(now - settings.look_back + settings.overlap).encode()
            await self._store.write({CURSOR: notes[CURSOR]})
        self._cursor = float(notes.pop(CURSOR))
        self._seen, self._search, self._ready, self._taken = dict.fromkeys(notes, now), None, [], []
        await self._advance()  # so that it counts as connected only if it answers
        yield self

    async def take(self, limit: int) -> list[Arrival]:
        while not self._ready:
            await self._advance()
        taken, self._ready = self._ready[:limit], self._ready[limit:]
        self._taken += [key for key, _ in taken]
        return [arrival for _, arrival in taken]

    async def ack(self) -> None:
        await self._store.write(dict.fromkeys(self._taken, b""))
        self._seen |= dict.fromkeys(self._taken, time.time())
        self._taken = []

    async def backlog(self) -> int:
        return len(self._ready) or int(self._search is not None)

    async def _until_due(self) -> None:
        await asyncio.sleep(max(0, self._next_search - time.monotonic()))

    async def _advance(self) -> None:
        """Read the next page, of a new search if need be, or end the search."""
        settings = self._settings
        if self._search is None:
            await self._until_due()
            now = time.time()
            period = min(self._cursor, now) - settings.overlap, math.ceil(now)
            self._search = _Search(
                now, PageRequest(settings.between(*period), body=settings.body_for(*period))
            )
        if self._search.request is None:
            await self._finish(self._search)
            return
        try:
            await self._read_page(self._search, self._search.request)
        except (PermanentError, TransientError) as error:
            asked = error.retry_after if isinstance(error, UnavailableError) else None
            self._next_search = time.monotonic() + max(asked or 0, min(settings.every, LONGEST_RETRY))
            raise TransientError(str(error)) from None

    async def _finish(self, search: _Search) -> None:
        # One search may miss a record, as when pages shift, so a record is forgotten only after a while.
        before = min(self._cursor, search.until - self._settings.overlap)
        gone = [key for key, seen in self._seen.items() if seen < before]
        await self._store.write({CURSOR: repr(search.until).encode(), **dict.fromkeys(gone)})
        for key in gone:
            del self._seen[key]
        self._cursor, self._search = search.until, None
        self._next_search = time.monotonic() + self._settings.every

    async def _read_page(self, search: _Search, request: PageRequest) -> None:
        url = request.url
        if request.identity in search.asked or len(search.asked) >= MOST_PAGES:
            raise TransientError(f"{redact(url)}: the pages go in a circle, or on past {MOST_PAGES:,}")
        client = self._clients.get(self._place)
        assert isinstance(client, HttpClient)
        read = partial(
            client.read_document, url, UrlPolicy(self.trust), request.all_headers, LARGEST_PAGE, request.post
        )
        page = await within(self._clients.throttle(self._place), read)
        try:
            records, found, link = await in_thread(self._mapper.page, page.body, page.url, time.time())
        except PermanentError as error:
            raise TransientError(f"{redact(url)}: {error}") from None
        header = self._settings.map.next_header
        if header and records and (token := page.headers.get(header)):
            if not is_plain(token):
                raise TransientError(f"{redact(url)}: the header {header} is not plain text")
            search.request = msgspec.structs.replace(request, headers={header: token})
        else:
            search.request = self._after(request, page.url, link) if link else None
        search.asked.add(request.identity)
        self._seen |= dict.fromkeys(found.keys() & self._seen.keys(), time.time())
        self._ready = [(key, arrival) for key, arrival in found.items() if key not in self._seen]

    def _after(self, last: PageRequest, page: str, link: PageLink) -> PageRequest:
        url = self._follow(page, link.href)
        if link.is_post and link.merge and last.body is None and "?" in last.url and "?" not in url:
            # The next page would be of a search without its terms, and so of the whole catalogue.
            raise TransientError(
                f"{redact(page)}: the next page is a POST that adds to the search's body, and there is none: "
                'move the terms from the URL to the source\'s "body"'
            )
        return link.after(last, url)

    def _follow(self, page: str, link: str) -> str:
        try:
            url = urljoin(page, link)
            following = Endpoint.parse(url)
        except ValueError:
            raise TransientError(f"{redact(page)}: the link to the next page is not a URL") from None
        place = self._place
        if (following.host, following.scheme) not in ((place.host, place.scheme), (place.host, "https")):
            raise TransientError(f"{redact(page)}: the next page is on another server, {following.server}")
        if place.password and not following.user and following.port == place.port:
            return with_password(place.server, place.password) + url.removeprefix(following.server)
        return url

"""A remote directory, listed again and again."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Mapping
from urllib.parse import quote

from pump.background import Thread
from pump.config.flow import Flow
from pump.config.places import PollSource, with_password
from pump.errors import PermanentError, TransientError, UnavailableError
from pump.sources.comparison import CONSENT, Alarms, Reading, is_ours, withheld
from pump.sources.ledger import Change, Ledger, Shape, Sight, View
from pump.transfer import Clients, Entry, Index

LONGEST_RETRY = 30.0
VAGUE = 120.0  # an index page's minute, and as much again for the server's clock
BREATHE_EVERY = 2000  # entries


class Polled:
    files_settle = True

    def __init__(
        self, settings: PollSource, flow: Flow, outputs: tuple[str, ...], clients: Clients, alarms: Alarms
    ) -> None:
        self.name = f"poll {settings.poll}"
        self.base_url = settings.base_url
        self.settle = min(max(settings.every, 2), 30) if settings.settle is None else settings.settle
        self._settings = settings
        self._url = with_password(f"{str(settings.poll).removesuffix('/')}/", settings.poll.password)
        self._removes = "remove" in flow.operations
        self._outputs = outputs
        self._clients = clients
        self._alarms = alarms
        self._next_listing = 0.0
        self._may_look_early = False
        self._retry_at = 0.0
        self._listed_at: float | None = None

    @contextlib.asynccontextmanager
    async def attend(self, thread: Thread, notes: Mapping[str, bytes]) -> AsyncIterator[None]:
        await asyncio.sleep(max(0, self._retry_at - time.monotonic()))
        yield

    async def wait(self, due: float) -> None:
        """Between two regular listings there is at most one more, to see what has settled."""
        until = min(due, self._next_listing) if self._may_look_early else self._next_listing
        self._may_look_early = False
        while (left := until - time.monotonic()) > 0:
            await asyncio.sleep(left)

    async def look(self, ledger: Ledger) -> View:
        regular, began = time.monotonic() >= self._next_listing, time.time()
        try:
            view = await self._list(ledger)
        except (PermanentError, TransientError) as error:
            asked = error.retry_after if isinstance(error, UnavailableError) else None
            self._retry_at = time.monotonic() + max(asked or 0, min(self._settings.every, LONGEST_RETRY))
            raise TransientError(str(error)) from None
        if regular:
            self._next_listing, self._may_look_early = time.monotonic() + self._settings.every, True
        self._listed_at = began
        return view

    def read(self, change: Change) -> Reading:
        return Reading()

    async def _list(self, ledger: Ledger) -> View:
        place, marker = self._settings.poll, self._settings.marker
        client, throttle = self._clients.get(place), self._clients.throttle(place)
        if self._listed_at is None:
            self._listed_at = max((note.sight.mtime or 0 for note in ledger.notes.values()), default=0)
        view, names = View(), set[str]()
        async for entry in client.list(self._url, recursive=self._settings.recursive, throttle=throttle):
            names.add(entry.path)
            if len(names) % BREATHE_EVERY == 0:
                await asyncio.sleep(0)
            if is_ours(entry.path, self._outputs) or (marker and entry.path.endswith(marker)):
                continue
            if self._alarms.allows(entry.path):
                view.found[entry.path] = await self._sight(entry, ledger)
        if marker:
            view.unready = {path for path in view.found if path + marker not in names}
        if ledger.notes and not view.found and CONSENT not in names:
            if self._removes:
                raise withheld(str(place), "lists no files any more")
            # A spool is often empty. The notes stay, in case it is a disk that will come back.
            return View(whole=False, paths=set(ledger.unsettled) - ledger.notes.keys())
        return view

    async def _sight(self, entry: Entry, ledger: Ledger) -> Sight:
        """An index page rounds sizes and times, so the server is asked about a file that may be changing."""
        place = self._settings.poll
        if entry.mtime is not None or not isinstance(client := self._clients.get(place), Index):
            return Sight(Shape.FILE, entry.size, entry.mtime, entry.tag)
        note = ledger.notes.get(entry.path)
        known = note.sight if note and note.sight.cue == entry.tag else None
        if (
            known
            and entry.path not in ledger.unsettled
            and (known.mtime or 0) < (self._listed_at or 0) - VAGUE
        ):
            return known
        try:
            async with self._clients.throttle(place):
                exact = await client.describe(self._url + quote(entry.path), entry)
        except UnavailableError:
            raise
        except (PermanentError, TransientError):  # one file must not hold up the rest
            return known or Sight(Shape.FILE, entry.size, None, entry.tag, cue=entry.tag)
        tag = exact.tag if exact.mtime else f"{entry.tag} {exact.tag}"
        return Sight(Shape.FILE, exact.size, exact.mtime, tag, cue=entry.tag)

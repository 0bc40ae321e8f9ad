"""A local directory. The system's reports only say where to look first: rescans find what they miss."""

import asyncio
import contextlib
import logging
import os
import threading
import time
from collections.abc import AsyncIterator, Callable, Mapping

import msgspec
import watchfiles

from pump.background import Thread, at_most, running, wait_for
from pump.config.flow import Flow
from pump.config.sources import WatchSettings
from pump.errors import PumpError, TransientError
from pump.retry import keep_trying
from pump.sources.base import SourceContext, Store
from pump.sources.directory.loops import outputs_in
from pump.sources.directory.scan import Scanner, identity
from pump.sources.directory.source import (
    CONSENT,
    Alarms,
    DirectorySource,
    FileDetails,
    announces_removals,
    suspect_unmounted,
)
from pump.sources.directory.tracker import Change, ChangeTracker, EntryType, Listing

ANCHORS = "/anchors"
SHORTEST_PAUSE = 0.02
SHORTEST_RESCAN = 2.0
RESCAN_SHARE = 0.01  # of the time: a small tree is read more often than `rescan` asks
MOST_HINTS = 10_000  # beyond this a rescan is cheaper

_LISTENER = "pump watch reports"
# The library logs each change. An application's own use of it is left as it is.
logging.getLogger("watchfiles.main").addFilter(lambda record: record.threadName != _LISTENER)


class WatchLister:
    """Lists a local directory when the kernel reports a change in it, and at intervals."""

    unread = 0

    def __init__(
        self, settings: WatchSettings, flow: Flow, outputs: tuple[str, ...], store: Store, alarms: Alarms
    ) -> None:
        self.name = f"watch {settings.watch}"
        self.base_url = settings.base_url
        self.settle = settings.settle
        self.files_settle = not settings.marker
        self._settings = settings
        self._removes = announces_removals(flow)
        self._scanner = Scanner(settings, flow.operations, outputs, alarms)
        self._store = store
        self._alarms = alarms
        self._anchors: dict[str, str] = {}  # the identities of the directory, and of disks mounted in it
        self._hints: set[str] = set()
        self._hinted = asyncio.Event()
        self._next_rescan = 0.0

    @contextlib.asynccontextmanager
    async def opened(self, thread: Thread, notes: Mapping[str, bytes]) -> AsyncIterator[None]:
        self._thread, self._next_rescan = thread, 0.0
        self._anchors = self._anchors or msgspec.json.decode(notes.get(ANCHORS, b"{}"))
        stop = threading.Event()
        with contextlib.closing(Thread(_LISTENER)) as listener:
            try:
                async with running(self._keep_listening(listener, stop), f"{self.name} reports"):
                    yield
            finally:
                stop.set()
                async with at_most(1):
                    await listener.call(lambda: None)

    async def _keep_listening(self, thread: Thread, stop: threading.Event) -> None:
        loop, failures = asyncio.get_running_loop(), 0

        def on_hints(hints: set[str] | None) -> None:
            nonlocal failures
            failures = 0 if hints else failures
            loop.call_soon_threadsafe(self._take_hints, hints)

        def on_failure(error: PumpError, delay: float) -> None:
            nonlocal failures
            failures += 1
            if failures == 3:
                self._alarms.add(self._scanner.root, f"changes are found by rescans alone: {error}")

        while True:
            await keep_trying(
                lambda: thread.call(self._listen, stop, on_hints),
                on=TransientError,
                longest=self._settings.rescan,
                on_failure=on_failure,
            )

    def _listen(self, stop: threading.Event, on_hints: Callable[[set[str] | None], None]) -> None:
        """Pass on the system's reports, until the directory is replaced. This blocks."""
        try:
            root = os.path.realpath(self._settings.watch)
            watched = identity(root)
            reports = watchfiles.watch(
                root,
                watch_filter=None,
                debounce=200,
                step=20,
                stop_event=stop,
                rust_timeout=500,
                yield_on_timeout=True,
                recursive=self._settings.recursive,
                force_polling=False,
                ignore_permission_denied=True,
            )
            with contextlib.closing(reports):
                for number, changes in enumerate(reports):
                    if number == 0:  # only now is it certain that the watch has begun
                        on_hints(None)
                    elif changes:
                        on_hints({path for _, path in changes})
                    if identity(str(self._settings.watch)) != watched:
                        return
        except (OSError, RuntimeError) as error:
            if os.path.isdir(self._settings.watch):
                raise TransientError(str(error)) from None
            stop.wait(0.5)  # the rescan reports that it has gone

    def _take_hints(self, hints: set[str] | None) -> None:
        """None means that anything may have changed."""
        self._hints |= hints or set()
        if hints is None or len(self._hints) > MOST_HINTS:
            self._hints, self._next_rescan = set(), 0.0
        self._hinted.set()

    async def wait(self, due: float) -> None:
        await asyncio.sleep(SHORTEST_PAUSE)
        await wait_for(self._hinted, min(due, self._next_rescan) - time.monotonic())

    async def look(self, tracker: ChangeTracker) -> Listing:
        began, hints, self._hints = time.monotonic(), self._hints, set()
        if whole := began >= self._next_rescan or len(tracker.unsettled) > MOST_HINTS:
            self._next_rescan = float("inf")
        try:
            listing, anchors = await self._thread.call(self._look, tracker, None if whole else hints)
        except OSError as error:
            raise TransientError(f"cannot read {self._settings.watch}: {error.strerror}") from None
        if listing.whole and self._next_rescan:
            pause = max(SHORTEST_RESCAN, (time.monotonic() - began) / RESCAN_SHARE)
            self._next_rescan = time.monotonic() + min(pause, self._settings.rescan)
        if anchors != self._anchors:
            await self._store.write({ANCHORS: msgspec.json.encode(anchors)})
            self._anchors = anchors
        return listing

    def read(self, change: Change) -> FileDetails | None:
        return self._scanner.read(change)

    def _look(self, tracker: ChangeTracker, hints: set[str] | None) -> tuple[Listing, dict[str, str]]:
        scanner = self._scanner
        before = self._identities()
        if hints is not None and before == self._anchors:
            listing = scanner.only(tracker.due(time.monotonic()), hints)
        else:
            scanner.root = os.path.realpath(self._settings.watch)
            listing = scanner.everything()
        if self._identities() != before:
            raise TransientError(f"{self._settings.watch} was replaced while it was being read")
        for anchor, known in self._anchors.items():
            if before[anchor] != known:
                self._accept_replacement(anchor, listing, tracker)
        return listing, {path: identity(f"{scanner.root}/{path}") for path in ("", *scanner.mounts)}

    def _identities(self) -> dict[str, str]:
        found = dict.fromkeys(self._anchors, "") | {"": identity(str(self._settings.watch))}
        for anchor in filter(None, self._anchors):
            with contextlib.suppress(OSError):
                found[anchor] = identity(f"{self._settings.watch}/{anchor}")
        return found

    def _accept_replacement(self, anchor: str, listing: Listing, tracker: ChangeTracker) -> None:
        """Another directory has this name now. Raise TransientError if it may be a bare mount point."""
        directory, prefix = self._settings.watch / anchor, f"{anchor}/" if anchor else ""
        known = [
            path
            for path, note in tracker.notes.items()
            if path.startswith(prefix) and note.entry_stat.type is not EntryType.DIRECTORY
        ]
        if not known or os.path.lexists(directory / CONSENT):
            return
        if not any(path.startswith(prefix) for path in listing.found):
            raise suspect_unmounted(str(directory), "has been replaced by an empty directory")
        if self._removes and 2 * sum(path in listing.found for path in known) <= len(known):
            raise suspect_unmounted(
                str(directory), "has been replaced by a directory that lacks most of its files"
            )


def open_watch(settings: WatchSettings, context: SourceContext) -> DirectorySource:
    flow, alarms = context.flow, Alarms(context.flow, context.events)
    store = context.store(settings.namespace(flow.name))
    return DirectorySource(
        WatchLister(settings, flow, outputs_in(flow, settings.url), store, alarms), flow, store, alarms
    )

"""A local directory. The system's reports only say where to look first: rescans find what they miss."""

import asyncio
import contextlib
import os
import threading
import time
from collections.abc import AsyncIterator, Callable, Mapping

import msgspec

from pump.background import Thread, at_most, wait_for
from pump.config.flow import Flow
from pump.config.places import WatchSource
from pump.errors import TransientError
from pump.sources.base import Notebook
from pump.sources.comparison import CONSENT, Alarms, Reading, withheld
from pump.sources.ledger import Change, Ledger, Shape, View
from pump.sources.scan import Scanner, identity

ANCHORS = "/anchors"
SHORTEST_PAUSE = 0.02
SHORTEST_RESCAN = 2.0
RESCAN_SHARE = 0.01  # of the time: a small tree is read more often than `rescan` asks
MOST_HINTS = 10_000  # beyond this a rescan is cheaper


class Watched:
    def __init__(
        self, settings: WatchSource, flow: Flow, outputs: tuple[str, ...], notebook: Notebook, alarms: Alarms
    ) -> None:
        self.name = f"watch {settings.watch}"
        self.base_url = settings.base_url
        self.settle = settings.settle
        self.files_settle = not settings.marker
        self._settings = settings
        self._removes = "remove" in flow.operations
        self._scanner = Scanner(settings, flow.operations, outputs, alarms)
        self._notebook = notebook
        self._alarms = alarms
        self._anchors: dict[str, str] = {}  # the identities of the directory, and of disks mounted in it
        self._hints: set[str] = set()
        self._hinted = asyncio.Event()
        self._next_rescan = 0.0

    @contextlib.asynccontextmanager
    async def attend(self, thread: Thread, notes: Mapping[str, bytes]) -> AsyncIterator[None]:
        self._thread, self._next_rescan = thread, 0.0
        self._anchors = self._anchors or msgspec.json.decode(notes.get(ANCHORS, b"{}"))
        loop, stop = asyncio.get_running_loop(), threading.Event()
        with contextlib.closing(Thread(f"pump {self.name} reports")) as listener:
            listening = listener.call(
                self._listen, stop, lambda hints: loop.call_soon_threadsafe(self._take_hints, hints)
            )
            try:
                yield
            finally:
                stop.set()
                async with at_most(1):
                    await listening

    def _listen(self, stop: threading.Event, tell: Callable[[set[str] | None], object]) -> None:
        # The library's own loop around this class logs every change, and cannot say when it has begun.
        from watchfiles._rust_notify import RustNotify

        failures = 0
        while not stop.is_set():
            root = os.path.realpath(self._settings.watch)
            try:
                watched = identity(root)
                with RustNotify([root], False, False, 0, self._settings.recursive, True) as reports:
                    tell(None)
                    while not stop.is_set() and identity(str(self._settings.watch)) == watched:
                        if not isinstance(changes := reports.watch(200, 20, 1000, stop), str):
                            failures = 0
                            tell({path for _, path in changes})
            except (OSError, RuntimeError) as error:
                failures += 1
                if failures == 3 and os.path.isdir(root):
                    self._alarms.add(root, f"changes are found by rescans alone: {error}")
            stop.wait(min(2**failures / 10, self._settings.rescan))

    def _take_hints(self, hints: set[str] | None) -> None:
        """None means that anything may have changed."""
        self._hints |= hints or set()
        if hints is None or len(self._hints) > MOST_HINTS:
            self._hints, self._next_rescan = set(), 0.0
        self._hinted.set()

    async def wait(self, due: float) -> None:
        await asyncio.sleep(SHORTEST_PAUSE)
        await wait_for(self._hinted, min(due, self._next_rescan) - time.monotonic())

    async def look(self, ledger: Ledger) -> View:
        began, hints, self._hints = time.monotonic(), self._hints, set()
        if whole := began >= self._next_rescan or len(ledger.unsettled) > MOST_HINTS:
            self._next_rescan = float("inf")
        try:
            view, anchors = await self._thread.call(self._look, ledger, None if whole else hints)
        except OSError as error:
            raise TransientError(f"cannot read {self._settings.watch}: {error.strerror}") from None
        if view.whole and self._next_rescan:
            pause = max(SHORTEST_RESCAN, (time.monotonic() - began) / RESCAN_SHARE)
            self._next_rescan = time.monotonic() + min(pause, self._settings.rescan)
        if anchors != self._anchors:
            await self._notebook.write({ANCHORS: msgspec.json.encode(anchors)})
            self._anchors = anchors
        return view

    def read(self, change: Change) -> Reading | None:
        return self._scanner.read(change)

    def _look(self, ledger: Ledger, hints: set[str] | None) -> tuple[View, dict[str, str]]:
        scanner = self._scanner
        before = self._identities()
        if hints is not None and before == self._anchors:
            view = scanner.only(ledger.due(time.monotonic()), hints)
        else:
            scanner.root = os.path.realpath(self._settings.watch)
            view = scanner.everything()
        if self._identities() != before:
            raise TransientError(f"{self._settings.watch} was replaced while it was being read")
        for anchor, known in self._anchors.items():
            if before[anchor] != known:
                self._accept_replacement(anchor, view, ledger)
        return view, {path: identity(f"{scanner.root}/{path}") for path in ("", *scanner.mounts)}

    def _identities(self) -> dict[str, str]:
        found = dict.fromkeys(self._anchors, "") | {"": identity(str(self._settings.watch))}
        for anchor in filter(None, self._anchors):
            with contextlib.suppress(OSError):
                found[anchor] = identity(f"{self._settings.watch}/{anchor}")
        return found

    def _accept_replacement(self, anchor: str, view: View, ledger: Ledger) -> None:
        """Another directory has this name now. Raise TransientError if it may be a bare mount point."""
        directory, prefix = self._settings.watch / anchor, f"{anchor}/" if anchor else ""
        known = [
            path
            for path, note in ledger.notes.items()
            if path.startswith(prefix) and note.sight.shape is not Shape.DIRECTORY
        ]
        if not known or os.path.lexists(directory / CONSENT):
            return
        if not any(path.startswith(prefix) for path in view.found):
            raise withheld(str(directory), "has been replaced by an empty directory")
        if self._removes and 2 * sum(path in view.found for path in known) <= len(known):
            raise withheld(str(directory), "has been replaced by a directory that lacks most of its files")

"""Reads one directory of a polled place, and asks the server only about what may still be changing."""

import asyncio
import math
import time
from dataclasses import dataclass, field

from pump.config.flow import Flow
from pump.config.sources import PollSettings
from pump.errors import PermanentError, TransientError, UnavailableError
from pump.sources.directory.selection import ListingFilter
from pump.sources.directory.source import CONSENT, Alarms, is_ours
from pump.sources.directory.tracker import ChangeTracker, EntryStat, EntryType, Listing
from pump.transfer import Entry, Throttle
from pump.transfer.listing import Link, Subdirectory, Tree, Unreadable, Untyped
from pump.transfer.throttle import within

TIME_UNCERTAINTY = 120.0  # an index page's minute, and as much again for the server's clock
ZONES = 14 * 3600  # how far from UTC a server's local time can be
ZONE_LASTS = 600.0  # then it is found out again, since summer time ends
UNFINISHED_BEFORE = 347_155_200  # 1981: robocopy dates a file 1980 until it is whole
YIELD_EVERY = 2000  # entries
MOST_QUESTIONS = 64  # under way at once, for one directory


@dataclass(slots=True)
class Surveyed:
    """What one directory holds."""

    listing: Listing
    subdirectories: list[str] = field(default_factory=list)
    consents: bool = False


class Surveyor:
    """Turns the entries of a server's listings into what the tracker compares."""

    def __init__(
        self, settings: PollSettings, flow: Flow, outputs: tuple[str, ...], throttle: Throttle, alarms: Alarms
    ) -> None:
        self.selection = ListingFilter(flow, settings.base_url)
        self.listed_at = 0.0  # when the last whole listing began
        self.is_first = True  # whether no listing has been completed yet
        self._settings = settings
        self._flow = flow
        self._passes_times_on = not (flow.download and all(publish.base_url for publish in flow.publish))
        self._outputs = outputs
        self._throttle = throttle
        self._alarms = alarms
        self._answers: dict[str, tuple[Entry, Entry | None, float]] = {}  # of directories that were cut short
        self._directories: set[str] = set()  # which the listings do not show as such
        self._failed: set[str] = set()
        self.failing: dict[str, float] = {}  # since when, of the paths that failed in the last whole listing
        self._fresh_until: dict[str, float] = {}
        self._zone = self._zone_expires = 0.0

    async def survey(self, tree: Tree, directory: str, tracker: ChangeTracker) -> Surveyed:
        began = time.monotonic()
        entries, subdirectories = await within(self._throttle, lambda: tree.read(directory))
        result = Surveyed(Listing(whole=False, began=began), subdirectories)
        names, marker = {entry.path for entry in entries}, self._settings.marker
        result.consents = CONSENT in names
        questions = []
        for number, entry in enumerate(entries, start=1):
            if number % YIELD_EVERY == 0:
                await asyncio.sleep(0)
            if is_ours(entry.path, self._outputs) or (marker and entry.path.endswith(marker)):
                continue
            if self._alarms.allows(entry.path) and not self._take(tree, entry, tracker, result):
                questions.append(entry)
        await self._ask(tree, questions, tracker, result)
        if marker:
            result.listing.unready = {path for path in result.listing.found if path + marker not in names}
        result.listing.ended = time.monotonic()
        return result

    def _take(self, tree: Tree, entry: Entry, tracker: ChangeTracker, result: Surveyed) -> bool:
        """Put an entry in the result, unless the server must be asked about it. Return whether it is in."""
        path, listing = entry.path, result.listing
        note = tracker.notes.get(path)
        if isinstance(entry, Unreadable):
            self.cannot_read(path, entry.reason, listing)
        elif entry.mtime is not None or not tree.batch:
            listing.found[path] = stat = EntryStat(EntryType.FILE, entry.size, entry.mtime, entry.tag)
            if self.is_first and entry.mtime and not (note and note.entry_stat == stat):
                self._note_age(tree, path, entry.mtime, listing)
        elif path in self._directories and not (entry.tag and type(entry) is Entry):
            result.subdirectories.append(f"{path}/")
        elif (known := _known(entry, tracker)) and entry.tag and not self._may_change(path, known, tracker):
            listing.found[path] = known
        elif not self.selection.wants(path):
            if isinstance(entry, Untyped) and not note and self.selection.may_want_below(f"{path}/"):
                return False
            # It is announced as it is listed, so that the history says which mask rejected it.
            if note or not isinstance(entry, Link):
                listing.found[path] = known or _as_listed(entry)
                listing.settled.add(path)
        else:
            asked_before = note or ((pending := tracker.pending(path)) and pending.mtime)
            return not asked_before and self._take_on_trust(tree, entry, listing)
        return True

    def _may_change(self, path: str, known: EntryStat, tracker: ChangeTracker) -> bool:
        """Whether a file might have been written again within the minute that its listing shows."""
        recent = known.mtime is not None and known.mtime >= self.listed_at - TIME_UNCERTAINTY
        # FTP gives only the day of an old file, so that is checked once after each start.
        coarse = self.is_first and known.mtime is not None and ":" not in str(known.cue)
        return recent or coarse or path in tracker.unsettled or path in self._fresh_until

    def _take_on_trust(self, tree: Tree, entry: Entry, listing: Listing) -> bool:
        """Take a new entry as it is listed, if it is surely old and the flow needs no exact time."""
        flow = self._flow
        if (shown := tree.shown_time(entry)) is None or isinstance(entry, Untyped) or self._passes_times_on:
            return False
        knows_zone = time.monotonic() < self._zone_expires
        written, doubt = (shown - self._zone, 60) if knows_zone else (shown, ZONES)
        age = time.time() + (tree.clock or 0) - written
        if age < doubt + max(TIME_UNCERTAINTY, flow.min_file_age or 0):
            return False
        if flow.max_file_age and abs(age - flow.max_file_age) < doubt + 3600:
            return False
        too_old = flow.max_file_age and age > flow.max_file_age  # intake needs a time to reject it by
        listing.found[entry.path] = _as_listed(entry, written if too_old else None)
        if too_old:
            listing.settled.add(entry.path)
        elif self.is_first:
            self._note_age(tree, entry.path, written + doubt, listing)
        return True

    def _note_age(self, tree: Tree, path: str, mtime: float, listing: Listing) -> None:
        """A file that was written long ago needs no second look. Some servers give local times as UTC."""
        if self._flow.delete_at_origin:  # a mistake about its age could not be made good
            return
        age = time.time() + (-ZONES if tree.clock is None else tree.clock) - mtime
        if age > self._settings.settle_time + TIME_UNCERTAINTY and mtime > UNFINISHED_BEFORE:
            listing.settled.add(path)

    async def _ask(self, tree: Tree, entries: list[Entry], tracker: ChangeTracker, result: Surveyed) -> None:
        timed = [entry for entry in entries if tree.shown_time(entry) and type(entry) is Entry]
        if len(timed) > 1 and time.monotonic() >= self._zone_expires:
            # One answer gives the zone of the listing's times, which may spare all the other questions.
            newest = max(timed, key=lambda entry: tree.shown_time(entry) or 0)
            await self._ask_together(tree, [newest])
            entries = [e for e in entries if e is newest or not self._take(tree, e, tracker, result)]
        new = [entry for entry in entries if self._answers.get(entry.path, (None,))[0] != entry]
        batches = (new[start : start + tree.batch] for start in range(0, len(new), tree.batch or 1))

        async def work() -> None:
            for batch in batches:
                await self._ask_together(tree, batch)

        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(min(MOST_QUESTIONS, math.ceil(len(new) / (tree.batch or 1)))):
                    group.create_task(work(), name=f"ask {self._settings.shown}")
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        for entry in entries:
            _, answer, asked_at = self._answers.pop(entry.path)
            result.listing.began = min(result.listing.began or asked_at, asked_at)
            self._take_answer(tree, entry, answer, tracker, result)

    async def _ask_together(self, tree: Tree, entries: list[Entry]) -> None:
        asked_at = time.monotonic()
        try:
            answers = await within(self._throttle, lambda: tree.describe(entries))
        except UnavailableError:
            raise
        except TransientError as error:
            answers = [Unreadable(entry.path, reason=str(error)) for entry in entries]
        except PermanentError as error:  # such as a name that the protocol cannot carry
            if len(entries) > 1:
                for entry in entries:
                    await self._ask_together(tree, [entry])
                return
            answers = [Unreadable(entries[0].path, reason=str(error))]
        for entry, answer in zip(entries, answers, strict=True):
            self._answers[entry.path] = entry, answer, asked_at
            shown = tree.shown_time(entry)
            if shown and answer and answer.mtime and time.time() - answer.mtime < 2 * ZONES:
                zone = round((shown - answer.mtime) / 900) * 900
                if abs(zone) <= ZONES and abs(shown - zone - answer.mtime) <= 60:
                    self._zone, self._zone_expires = zone, asked_at + ZONE_LASTS

    def _take_answer(
        self, tree: Tree, entry: Entry, answer: Entry | None, tracker: ChangeTracker, result: Surveyed
    ) -> None:
        path, listing = entry.path, result.listing
        if isinstance(answer, Subdirectory):
            self._directories.add(path)
            result.subdirectories.append(f"{path}/")
        elif isinstance(answer, Unreadable) and entry.tag:  # the download will tell
            listing.found[path] = _known(entry, tracker) or _as_listed(entry)
        elif isinstance(answer, Unreadable):
            self.cannot_read(path, answer.reason, listing)
        elif answer:
            alike = answer.mtime or entry.tag in (None, answer.tag)
            tag = answer.tag if alike else f"{entry.tag} {answer.tag}"
            listing.found[path] = EntryStat(EntryType.FILE, answer.size, answer.mtime, tag, cue=entry.tag)
            if self.is_first and answer.mtime:
                self._note_age(tree, path, answer.mtime, listing)
            elif entry.tag and tree.clock is None and not _known(entry, tracker):
                # Its time may be in any zone, so pump's own clock must say for how long it is recent.
                self._fresh_until[path] = time.time() + TIME_UNCERTAINTY

    def cannot_read(self, path: str, reason: str, listing: Listing) -> None:
        """Note that nothing is known of a path. One that fails just once may have been on its way out."""
        listing.unreadable.append(path.removesuffix("/"))
        self._failed.add(path)
        if self.is_first or path in self.failing:
            self._alarms.add(
                f"{self._settings.base_url.removesuffix('/')}/{path}", f"cannot be read: {reason}"
            )

    def forget(self, directory: str) -> None:
        """Ask again what a name is, since it could not be read as a directory."""
        self._directories.discard(directory.removesuffix("/"))

    def on_listed(self, began: float) -> None:
        """Note that a whole listing, which began at this time, is complete."""
        self.listed_at, self.is_first = began, False
        self._answers.clear()
        self.failing, self._failed = {path: self.failing.get(path, began) for path in self._failed}, set()
        self._fresh_until = {path: until for path, until in self._fresh_until.items() if until > began}


def _known(entry: Entry, tracker: ChangeTracker) -> EntryStat | None:
    """What was announced of an entry, if the listing still shows the same."""
    note = tracker.notes.get(entry.path)
    same = note and note.entry_stat.cue == entry.tag and entry.size in (None, note.entry_stat.size)
    return note.entry_stat if note and same and note.entry_stat.size != -1 else None


def _as_listed(entry: Entry, mtime: float | None = None) -> EntryStat:
    return EntryStat(EntryType.FILE, entry.size, mtime, entry.tag, cue=entry.tag)

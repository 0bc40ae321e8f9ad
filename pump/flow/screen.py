"""Decode and masks: what becomes of an arrival, as far as that can be told without the journal."""

import functools
import hashlib

import msgspec

from pump.announcement import Announcement, Message, Operation, centre, decode, validate
from pump.config.endpoint import Endpoint, redact
from pump.config.flow import Flow
from pump.config.types import format_duration
from pump.errors import PermanentError
from pump.events import Kind
from pump.item import LOCAL, Item, Link
from pump.journal.admission import Candidate
from pump.routing.masks import Choice, Masks
from pump.routing.origins import Guard, Trust
from pump.routing.versions import digest, rank

Arrival = Message | Announcement

_OPERATION_NAMES = {Operation.MKDIR: "directory", Operation.RMDIR: "directory"}


class Screened(msgspec.Struct, gc=False):
    """ACCEPTED, REJECTED, SKIPPED or REFUSED, and why."""

    kind: Kind
    detail: str
    announcement: Announcement | None = None  # None if the message could not be read
    candidates: tuple[Candidate, ...] = ()  # the announcement's own item comes first

    @property
    def subject(self) -> str:
        return redact(self.announcement.url) if self.announcement else "(an unreadable message)"


class Screen:
    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        self._masks = Masks(flow)
        self._obeyed = {op for op in Operation if _OPERATION_NAMES.get(op, op) in flow.operations}

    def judge(self, arrival: Arrival, trust: Trust, now: float) -> Screened:
        announcement = None
        try:
            if isinstance(arrival, Message):
                announcement = decode(arrival)
            else:
                validate(arrival)
                announcement = arrival
            return self._judge(announcement, trust, now)
        except PermanentError as error:
            return Screened(Kind.REFUSED, str(error), announcement)

    def _judge(self, announcement: Announcement, trust: Trust, now: float) -> Screened:
        choice = self._masks.choose(announcement)
        if announcement.operation not in self._obeyed:
            kind = Kind.SKIPPED if choice.mask.accept else Kind.REJECTED
            return Screened(kind, f"the flow's operations leave out {announcement.operation}", announcement)
        objection = self._too_old(announcement, now) if choice.mask.accept else choice.label
        candidates = [] if objection else [self._candidate(announcement, choice, trust, now)]
        if announcement.operation is Operation.RENAME and (
            removal := self._removal(announcement, trust, now)
        ):
            if candidates:
                # It queues behind the new file, which can then most often be taken from the old one.
                candidates[0].item.old_location = removal.item.location
                removal.item.link = msgspec.structs.replace(
                    removal.item.link, origin=candidates[0].item.link.origin
                )
            if not candidates or not _same_place(candidates[0].item, removal.item):
                candidates.append(removal)
        if not candidates:
            return Screened(Kind.REJECTED, objection, announcement)
        return Screened(Kind.ACCEPTED, choice.label, announcement, tuple(candidates))

    def _too_old(self, announcement: Announcement, now: float) -> str:
        flow = self._flow
        if flow.max_age and now - announcement.published > flow.max_age:
            return f"published {format_duration(now - announcement.published)} ago, beyond max_age"
        if (
            flow.max_file_age
            and announcement.mtime is not None
            and now - announcement.mtime > flow.max_file_age
        ):
            return f"modified {format_duration(now - announcement.mtime)} ago, beyond max_file_age"
        return ""

    def _removal(self, rename: Announcement, trust: Trust, now: float) -> Candidate | None:
        """The other half of a rename. As an item of its own, it keeps its order at the old path."""
        assert rename.old_path
        removal = Announcement(
            base_url=rename.base_url,
            rel_path=rename.old_path.lstrip("/"),
            leading_slash=rename.leading_slash,
            published=rename.published,
            published_text=rename.published_text,
            operation=Operation.REMOVE,
            topic=rename.topic,
            extra=rename.extra,
        )
        choice = self._masks.choose(removal)
        return self._candidate(removal, choice, trust, now) if choice.mask.accept else None

    def _candidate(self, announcement: Announcement, choice: Choice, trust: Trust, now: float) -> Candidate:
        flow = self._flow
        if announcement.content is not None and not _content_is_sound(announcement):
            announcement = msgspec.structs.replace(announcement, content=None)
        root, location, identity = self._masks.place(announcement, choice, now)
        if announcement.data_id:
            identity = f"{centre(announcement)}\0{announcement.data_id}"
        item = Item(
            flow=flow.name,
            announcement=announcement,
            link=self._link(announcement, trust),
            root=root,
            location=location,
            key=digest(flow.name, identity) if flow.duplicates == "drop" else None,
            rank=rank(announcement.published, now),
        )
        if flow.min_file_age and announcement.mtime is not None:
            return Candidate(item, max(now, min(announcement.mtime, now) + flow.min_file_age))
        return Candidate(item, now)

    def _link(self, announcement: Announcement, trust: Trust) -> Link:
        url, origins = announcement.url, self._flow.origins
        is_file = announcement.operation in (Operation.CREATE, Operation.RENAME)
        if not (self._flow.download and is_file and announcement.content is None):
            return Link(url, LOCAL, trust)
        try:
            origin = _origin(announcement.base_url)
            Guard(trust, origins).check(Endpoint.parse(url) if origins else origin[0])
        except ValueError as error:
            raise PermanentError(f"the file's URL is {error}") from None
        return Link(url, origin[1], trust)


@functools.lru_cache(maxsize=256)
def _origin(base_url: str) -> tuple[Endpoint, str]:
    endpoint = Endpoint.parse(base_url)
    return endpoint, endpoint.server


def _same_place(one: Item, other: Item) -> bool:
    """As when masks put a file's old and new names on one path. Removing the old would then lose the file."""
    return bool(one.location and one.location == other.location) or bool(one.key and one.key == other.key)


def _content_is_sound(announcement: Announcement) -> bool:
    content, checksum = announcement.content or b"", announcement.checksum
    if announcement.size not in (None, len(content)):
        return False
    return not checksum or hashlib.new(checksum.method, content).digest() == checksum.digest

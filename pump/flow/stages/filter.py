"""Stage 2: decode a message and apply the masks. This decides all that can be told without the journal."""

import functools
import hashlib

import msgspec

from pump.announcement import Announcement, Message, Operation, decode, validate
from pump.announcement.model import Arrival
from pump.config.endpoint import Endpoint, redact
from pump.config.flow import Flow
from pump.config.pattern import PatternTimeoutError
from pump.config.quantities import format_duration
from pump.config.schedule import ScheduleSettings
from pump.config.sources import PollSettings, WatchSettings, with_password
from pump.config.workflow import FlowWorkflow
from pump.errors import PermanentError
from pump.events import Kind
from pump.flow.mirror import renames
from pump.item import LOCAL, DownloadUrl, WorkItem
from pump.journal.items.admission import Candidate
from pump.routing import conversions
from pump.routing.keys import content_key, file_key
from pump.routing.masks import Choice, Masks, strip_match
from pump.routing.origins import Trust, UrlPolicy
from pump.routing.queries import ConfiguredQueries, Query, Variant
from pump.routing.versions import digest, rank

MIRROR_DELAY = 5.0  # seconds by which each of a schedule's mirrors follows the one before
_OPERATION_NAMES = {Operation.MKDIR: "directory", Operation.RMDIR: "directory"}


class FilterResult(msgspec.Struct, gc=False):
    """What the filter has made of one arrival. ACCEPTED, REJECTED, SKIPPED or REFUSED, and why."""

    kind: Kind
    detail: str
    announcement: Announcement | None = None  # None if the message could not be read
    candidates: tuple[Candidate, ...] = ()  # the announcement's own item comes first
    variant: Variant | None = None  # of a file whose URL the application or the settings gave

    @property
    def subject(self) -> str:
        return redact(self.announcement.url) if self.announcement else "(an unreadable message)"


class Filter:
    """Judges a flow's arrivals, and makes items of those that it accepts."""

    def __init__(self, flow: Flow, workflow: FlowWorkflow | None = None) -> None:
        workflow = workflow or FlowWorkflow()
        schedules = [
            url for each in flow.source if isinstance(each, ScheduleSettings) for url in each.mirrors
        ]
        self._flow = flow
        self._later_patterns = workflow.patterns
        self._queries = ConfiguredQueries(schedules, workflow.fetch_missing)
        self._masks = Masks(flow)
        self._lowest_priority = min((mask.priority for mask in flow.masks if mask.accept), default=0)
        self._passwords = _passwords(flow)
        watched = (source for source in flow.source if isinstance(source, WatchSettings))
        self._watched = {} if flow.download else {source.base_url: source.watch for source in watched}

    def judge(self, arrival: Arrival, trust: Trust, now: float) -> FilterResult:
        announcement = None
        try:
            if isinstance(arrival, Message):
                announcement = decode(arrival)
            else:
                validate(arrival)
                announcement = arrival
            return self._judge(announcement, trust, now, from_feed=announcement is not arrival)
        except PermanentError as error:
            return FilterResult(Kind.REFUSED, str(error), announcement)

    def _judge(
        self, announcement: Announcement, trust: Trust, now: float, *, from_feed: bool
    ) -> FilterResult:
        choice, flow = self._masks.choose(announcement), self._flow
        plain = renames.new_half(announcement) if announcement.operation is Operation.RENAME else announcement
        obeyed = announcement if "rename" in flow.operations else plain
        kind = Kind.REJECTED
        objection = self._too_old(announcement, now) if choice.mask.accept else choice.label
        if not objection and (objection := self._left_out(plain, choice, renamed=obeyed is not plain)):
            kind = Kind.SKIPPED
        candidates, variant = [], None
        if not objection:
            # A feed's query may be a signature that changes each time. A data_id names the file by itself.
            query = None if from_feed or obeyed.data_id else self._telling_query(obeyed, trust)
            candidate, variant = self._candidate(obeyed, choice, trust, now, query)
            candidates.append(candidate)
            if obeyed.mirrors:
                candidates += _fallbacks(candidate, obeyed.mirrors, trust)
        if announcement is not plain and not flow.operations.isdisjoint(("rename", "remove")):
            candidates += self._removal(announcement, candidates[0].item if candidates else None, trust, now)
        if not candidates:
            return FilterResult(kind, objection, announcement)
        return FilterResult(Kind.ACCEPTED, choice.label, announcement, tuple(candidates), variant)

    def _telling_query(self, announcement: Announcement, trust: Trust) -> str:
        query = Query.of(announcement)
        return self._queries.telling(query) if query.text and trust is Trust.OWN else query.text

    def _left_out(self, announcement: Announcement, choice: Choice, *, renamed: bool = False) -> str:
        operation = announcement.operation
        name = _OPERATION_NAMES.get(operation, operation)
        if name not in self._flow.operations and not (renamed and name in ("create", "remove")):
            return f"the flow's operations leave out {operation}"
        if name == "directory" and self._flow.download and not _keeps_directory(choice, announcement):
            return f"{choice.label}: its placement has no such directory"
        if conversions.is_unwanted_index(announcement, choice.mask):
            return f"{choice.label}: an index is not true of the subset that select makes"
        return ""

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

    def _removal(
        self, rename: Announcement, new: WorkItem | None, trust: Trust, now: float
    ) -> list[Candidate]:
        """The other half of a rename. As an item of its own, it keeps its order at the old path."""
        removal, certain = renames.old_half(rename)
        choice = self._masks.choose(removal)
        if not choice.mask.accept or self._left_out(removal, choice, renamed=True):
            return []
        if not (certain or (new and new.location and new.is_file)):
            return []
        candidate, _ = self._candidate(removal, choice, trust, now)
        old = candidate.item
        if new:
            if _same_place(new, old):
                return []
            new.old_location, new.rename_partner, old.rename_partner = (
                old.location,
                redact(old.url),
                redact(new.url),
            )
            old.old_location = "" if certain else new.location  # then it goes only if the two are alike
        return [candidate]

    def _candidate(
        self, announcement: Announcement, choice: Choice, trust: Trust, now: float, query: str | None = None
    ) -> tuple[Candidate, Variant | None]:
        """Make an announcement's item. A `query` becomes part of the file's identity."""
        flow = self._flow
        if announcement.content is not None and (choice.mask.select or not _content_is_sound(announcement)):
            announcement = msgspec.structs.replace(announcement, content=None)
        root, location, identity = self._masks.place(announcement, choice, now)
        # One name in two watched directories is two files.
        watched = (
            announcement.base_url if len(self._watched) > 1 and announcement.base_url in self._watched else ""
        )
        key, variant = file_key(flow.name, announcement, identity, watched=watched), None
        if query is not None and location and announcement.is_file:
            variant = Variant(key, digest(query) if query else b"")
        if query:
            key = file_key(flow.name, announcement, identity, query, watched)
        item = WorkItem(
            flow=flow.name,
            announcement=self._queries.without_secrets(announcement) if trust is Trust.OWN else announcement,
            link=self._link(announcement, trust),
            root=root,
            location=location,
            selection=conversions.selection(announcement, choice.mask),
            packing=conversions.packing(announcement, choice.mask),
            key=key if flow.duplicates == "drop" else None,
            identity=None if flow.duplicates == "drop" else key,
            priority=choice.mask.priority,
            urgency=choice.mask.priority - self._lowest_priority,
            rank=rank(announcement.published, now),
        )
        if flow.duplicates_by != "path":
            item.content_key = content_key(flow, announcement, item.conversion)
        if trust is Trust.OWN and (directory := self._watched.get(announcement.base_url)):
            item.source_path = f"{directory}/{announcement.rel_path}"
        if not flow.download and choice.mask.directory:
            item.nominal_path = self._masks.place(announcement, choice, now, nominal=True).path
        if self._later_patterns and item.is_file:
            self._try_later_patterns(item.local_path)
        if flow.min_file_age and announcement.mtime is not None:
            return Candidate(item, max(now, min(announcement.mtime, now) + flow.min_file_age)), variant
        return Candidate(item, now), variant

    def _try_later_patterns(self, local_path: str) -> None:
        """Refuse a path on which a task's or a set's `match` times out, before its file lands."""
        for place, pattern in self._later_patterns:
            try:
                pattern.search(local_path)
            except PatternTimeoutError as error:
                raise PermanentError(f"{place}: match: {error}") from None

    def _link(self, announcement: Announcement, trust: Trust) -> DownloadUrl:
        url, origins = announcement.url, self._flow.origins
        if not (self._flow.download and announcement.is_file and announcement.content is None):
            return DownloadUrl(url, LOCAL, trust)
        try:
            base, server = _origin(announcement.base_url)
            UrlPolicy(trust, origins).check(Endpoint.parse(url) if origins else base)
        except ValueError as error:
            raise PermanentError(f"the file's URL is {error}") from None
        if trust is Trust.OWN and not base.password:
            url = with_password(url, self._passwords.get(server))
        return DownloadUrl(url, server, trust)


def _fallbacks(candidate: Candidate, mirrors: tuple[str, ...], trust: Trust) -> list[Candidate]:
    """Duplicates of an item, each of which brings it one more URL. Its record keeps none of them."""
    item, due = candidate
    item.announcement = msgspec.structs.replace(item.announcement, mirrors=())
    if trust is not Trust.OWN or item.key is None or item.link.origin == LOCAL:
        return []
    links = (DownloadUrl(url, Endpoint.parse(url).server, trust) for url in mirrors)
    return [
        Candidate(msgspec.structs.replace(item, link=link), due + MIRROR_DELAY * number)
        for number, link in enumerate(links, start=1)
    ]


def _passwords(flow: Flow) -> dict[str, str]:
    """Those in the URLs of the flow's own places, by server. Announcements are passed on, so hold none."""
    places = [source.poll for source in flow.source if isinstance(source, PollSettings)]
    places += [url for source in flow.source if isinstance(source, ScheduleSettings) for url in source.urls]
    return {place.server: place.password for place in places if place.user and place.password}


def _keeps_directory(choice: Choice, announcement: Announcement) -> bool:
    """Whether the files in an announced directory land in one of the same name."""
    mask = choice.mask
    if not mask.mirror or mask.flatten is not None or mask.filename:
        return False
    path = announcement.rel_path.rstrip("/")
    if isinstance(mask.strip, int):
        return path.count("/") >= mask.strip
    return bool(strip_match("/" * announcement.leading_slash + f"{path}/", mask.strip, choice).strip("/"))


@functools.lru_cache(maxsize=256)
def _origin(base_url: str) -> tuple[Endpoint, str]:
    endpoint = Endpoint.parse(base_url)
    return endpoint, endpoint.server


def _same_place(one: WorkItem, other: WorkItem) -> bool:
    """As when masks put a file's old and new names on one path. Removing the old would then lose the file."""
    return bool(one.location and one.location == other.location) or bool(one.key and one.key == other.key)


def _content_is_sound(announcement: Announcement) -> bool:
    content, checksum = announcement.content or b"", announcement.checksum
    if announcement.size not in (None, len(content)):
        return False
    return not checksum or hashlib.new(checksum.method, content).digest() == checksum.digest

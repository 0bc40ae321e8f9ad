"""Applying a source's map. What does not fit goes on as a message that intake puts in the dead list."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from pump.announcement import Message
from pump.announcement.limits import require_size
from pump.announcement.model import Arrival, Misfit
from pump.config.brokers import BrokerSettings
from pump.config.endpoint import redact
from pump.config.flow import Flow
from pump.config.maps import CatalogueSettings, Map
from pump.errors import PermanentError
from pump.routing.versions import digest
from pump.sources.pages import PageLink, read_link

MappedSource = BrokerSettings | CatalogueSettings


class Page(NamedTuple):
    """What a page of a catalogue holds."""

    records: int
    found: dict[str, Arrival]  # by a digest that is the same whenever that version of the file is listed
    next: PageLink | None


class Mapper:
    """One source's map."""

    def __init__(self, map: Map, source: str) -> None:
        from pump.announcement.expressions import Expression  # a flow with no map need not load JMESPath

        self._fields = map.compiled
        self._next = Expression("next", map.next) if map.next else None
        self._source = source

    def message(self, message: Message, now: float) -> list[Arrival]:
        """The announcements of a message, and then the message itself if any part of it does not fit."""
        try:
            require_size(message)
            records = self._fields.records(self._fields.parse(message.body))
        except PermanentError as error:
            return [self.misfit(message, str(error))]
        results = [each.result for one in records for each in self._fields.files(one, now, message.topic)]
        arrivals = [result for result in results if not isinstance(result, PermanentError)]
        if errors := [result for result in results if isinstance(result, PermanentError)]:
            share = f" ({len(errors):,} of its {len(results):,} files do not fit)" if len(results) > 1 else ""
            arrivals.append(self.misfit(message, f"{errors[0]}{share}"))
        return arrivals

    def page(self, body: bytes, url: str, now: float) -> Page:
        """Raise PermanentError if it is not a page at all."""
        document = self._fields.parse(body)
        records = self._fields.records(document)
        pairs = (pair for record in records for pair in self.record(record, now, redact(url)))
        found = {digest(identity).hex(): arrival for identity, arrival in pairs}
        return Page(len(records), found, read_link(self._next, document) if self._next else None)

    def record(self, record: Any, now: float, page: str = "") -> Iterator[tuple[str, Arrival]]:
        """The arrivals of one record of a catalogue's page, each after a text that identifies it."""
        for result, identity in self._fields.files(record, now, base=page):
            if isinstance(result, PermanentError):
                body = msgspec.json.encode(record, order="sorted")
                yield body.decode(), self.misfit(Message(body), str(result), page)
            else:
                yield identity, result

    def misfit(self, message: Message, reason: str, page: str = "") -> Message:
        return msgspec.structs.replace(message, misfit=Misfit(self._source, reason, page))


def mappers(flow: Flow) -> dict[str, tuple[MappedSource, Mapper]]:
    """Each source of a flow that has a map, by a name that lasts while its map is mended."""
    found: dict[str, tuple[MappedSource, Mapper]] = {}
    for source in flow.source:
        if isinstance(source, MappedSource) and source.map:
            place = str(source.urls[0])
            alike = sum(str(other.urls[0]) == place for other, _ in found.values())
            name = f"{place} ({alike + 1})" if alike else place
            found[name] = source, Mapper(source.map, name)
    return found


def mapper_of(source: MappedSource, flow: Flow) -> tuple[str, Mapper]:
    """The name and the mapper of one of the flow's sources that have a map."""
    return next((name, mapper) for name, (each, mapper) in mappers(flow).items() if each is source)


def map_again(message: Message, flow: Flow, now: float) -> list[Arrival]:
    """Apply the present map to a message from the dead list that did not fit. Any other stays as it is."""
    if not message.misfit or not (found := mappers(flow).get(message.misfit.source)):
        return [message]
    if message.misfit.page and not message.size:
        record = msgspec.json.decode(message.body)
        return list(dict(found[1].record(record, now, message.misfit.page)).values())
    return found[1].message(message, now)

"""Fetches only the GRIB messages that a mask's `select` chooses from a file's index."""

import asyncio
import bisect
import itertools
import os
import posixpath
from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import BinaryIO

from pump.background import in_thread
from pump.config.endpoint import Endpoint, redact
from pump.config.flow import Flow
from pump.config.mask import Mask
from pump.config.template import Template
from pump.errors import CutError, PermanentError, ServerError, TransientError, UnavailableError
from pump.flow.download.documents import read_document
from pump.flow.download.progress import Progress, Transfers
from pump.flow.download.scratch import ScratchFile
from pump.flow.download.spans import UNBOUNDED, RangeSupport, SpanReader
from pump.flow.download.staged import TempFile
from pump.flow.origins.requests import Origin
from pump.fs import space
from pump.fs.tree import DirectoryMaker
from pump.item import WorkItem
from pump.routing import grib
from pump.routing.grib import ChosenMessages, Span
from pump.routing.origins import UrlPolicy
from pump.transfer import Clients, RemoteFile
from pump.transfer.ranges import ChangedError, NoRangesError

MAX_INDEX = 16 * 2**20
WRITE_SIZE = 2**20  # a trip to a thread for each chunk would cost more than the transfer
REMEMBERED = 1000  # origins
USUAL_INDEXES = (Template("{url}.idx"), Template("{stem}.index"))


class _Server:
    """What the subsets from one origin have shown of it."""

    def __init__(self) -> None:
        self.ranges = RangeSupport()
        self.indexes: Sequence[Template] = USUAL_INDEXES  # the one that was last found comes first


class Subsets:
    """Gets the subsets of one flow, each checked and under its temporary name."""

    def __init__(
        self, flow: Flow, clients: Clients, directories: DirectoryMaker, transfers: Transfers
    ) -> None:
        self._flow = flow
        self._clients = clients
        self._directories = directories
        self._transfers = transfers
        self._servers: dict[str, _Server] = {}

    async def download(
        self, item: WorkItem, mask: Mask, url: str, origin: Origin, temporary: str
    ) -> TempFile:
        """`url` is where the file's bytes are. Its index is found from the announced URL."""
        if origin.name not in self._servers and len(self._servers) >= REMEMBERED:
            self._servers.clear()
        server = self._servers.setdefault(origin.name, _Server())
        policy = UrlPolicy(item.link.trust, self._flow.origins)
        index, content = await self._find_index(item.url, mask, server, origin, policy)
        try:
            selection = await in_thread(lambda: grib.select(grib.parse_index(content), mask.select))
        except TransientError as error:
            raise TransientError(f"the index {index} cannot be read: {error}") from None
        async with AsyncExitStack() as stack:
            scratch = await stack.enter_async_context(ScratchFile(item, temporary, self._directories))
            progress = stack.enter_context(Progress(self._transfers, item, None))
            subset = _Subset(selection, index, scratch, progress)
            reader = SpanReader(self._clients, origin, url, policy, server.ranges)
            file = await subset.read(reader)
            if reader.may_be_mixed:
                await asyncio.sleep(1)  # a server's times are in whole seconds
                await scratch.call(lambda written: written.truncate(0))
                file = await subset.read(SpanReader(self._clients, origin, url, policy, server.ranges))
            announced = item.announcement
            if self._flow.verify != "none" and announced.size not in (None, file.size):
                raise TransientError(
                    f"wrong size: {announced.size} bytes were announced, but the file has {file.size}"
                )
            if selection.unmatched:  # only now is it known that the index is whole
                patterns = ", ".join(f"'{pattern}'" for pattern in selection.unmatched)
                raise PermanentError(
                    f"select: nothing in {index} matches {patterns}: "
                    'if only some files have that field, join its pattern to another with "|"'
                )
            mtime = file.mtime if announced.mtime is None else announced.mtime
            return await scratch.finish("sha512" if self._flow.publish else None, mtime, subset.check)

    async def _find_index(
        self, url: str, mask: Mask, server: _Server, origin: Origin, policy: UrlPolicy
    ) -> tuple[str, bytes]:
        """Return the index's URL, as it may be shown, and its content."""
        failures = []
        for template in [mask.index] if mask.index else server.indexes:
            index = _index_url(template, url)
            try:
                content = await read_document(self._clients, origin, index, policy, MAX_INDEX)
            except (UnavailableError, ServerError, CutError):
                raise
            except TransientError as error:
                failures.append(str(error))
                continue
            if not mask.index:
                server.indexes = sorted(USUAL_INDEXES, key=lambda usual: usual != template)
            return redact(index), content
        raise TransientError(f"select needs the file's index: {'; '.join(failures)}")


def _index_url(template: Template, url: str) -> str:
    """The file's query goes with its index too, since it may be a key to the whole store."""
    plain, mark, query = url.partition("?")
    index = template.fill(
        {"url": plain, "stem": posixpath.splitext(plain)[0], "name": posixpath.basename(plain)}
    )
    try:
        same_server = Endpoint.parse(index).server == Endpoint.parse(url).server
    except ValueError as error:
        raise PermanentError(f"the index's URL is {error}") from None
    return index + mark + query if same_server and "?" not in index else index


class _Subset:
    """The chosen messages of one file, on their way into the temporary file.

    The start of the file's last message is always read. It shows whether the index is this file's and is
    whole, even when the chosen messages have not moved.
    """

    def __init__(
        self, selection: ChosenMessages, index: str, scratch: ScratchFile, progress: Progress
    ) -> None:
        complete = not selection.unmatched
        self._messages = selection.messages if complete else []
        self._wants_last = selection.wants_last and complete
        self._last = selection.last
        self._index = index
        self._scratch = scratch
        self._starts = [*(message.start for message in self._messages), self._last]
        sizes = (message.end - message.start for message in self._messages)
        self._places = list(itertools.accumulate(sizes, initial=0))  # of each start, in the subset
        self._last_header = bytearray(grib.HEADER)
        self._size = 0  # of the whole file
        self._unwritten: list[tuple[int, bytes]] = []  # each with its place
        self._n_unwritten = 0
        self._progress = progress
        progress.size = None if self._wants_last else self._places[-1]

    async def read(self, reader: SpanReader) -> RemoteFile:
        header = Span(self._last, self._last + grib.HEADER)
        self._progress.received = 0
        in_one_pass = self._wants_last and not reader.has_ranges
        try:
            file = await reader.read(
                [*self._messages, Span(self._last, UNBOUNDED) if in_one_pass else header], self._write
            )
            self._size = file.size
            if not grib.message_length(bytes(self._last_header), file.size - self._last):
                raise self._stale(f"the file's last message does not start at byte {self._last:,}")
            if self._wants_last and not in_one_pass:
                self._progress.size = self._places[-1] + file.size - self._last
                await reader.read([Span(header.end, file.size)], self._write)
        except ChangedError as error:
            raise ChangedError(f"{error}: it is being written, or the index {self._index} is stale") from None
        except NoRangesError as error:
            raise NoRangesError(f"{error}, which select needs") from None
        await self._flush()
        return file

    async def _write(self, offset: int, chunk: bytes) -> None:
        if (before_last := self._last - offset) < len(chunk):
            at = max(0, -before_last)
            part = chunk[max(0, before_last) :][: max(0, grib.HEADER - at)]
            self._last_header[at : at + len(part)] = part
            if not self._wants_last:
                chunk = chunk[: max(0, before_last)]
        if not chunk:
            return
        number = bisect.bisect(self._starts, offset) - 1
        self._unwritten.append((self._places[number] + offset - self._starts[number], chunk))
        self._n_unwritten += len(chunk)
        self._progress.add(len(chunk))
        if self._n_unwritten >= WRITE_SIZE:
            await self._flush()

    async def _flush(self) -> None:
        chunks, self._unwritten, self._n_unwritten = self._unwritten, [], 0

        def write(file: BinaryIO) -> None:
            if not file.tell():
                space.check_fits(os.fstatvfs(file.fileno()), self._places[-1])
            for place, chunk in chunks:
                file.seek(place)
                file.write(chunk)

        if chunks:
            await self._scratch.call(write)

    def check(self, file: BinaryIO) -> None:
        """Raise TransientError unless each chosen span is one whole message."""
        last = [Span(self._last, self._size)] if self._wants_last else []
        for (start, end), place in zip([*self._messages, *last], self._places, strict=False):
            length = grib.message_length(os.pread(file.fileno(), grib.HEADER, place), end - start)
            if (
                not length
                or os.pread(file.fileno(), len(grib.END), place + length - len(grib.END)) != grib.END
            ):
                raise self._stale(f"bytes {start:,} to {end:,} are not one GRIB message")

    def _stale(self, finding: str) -> TransientError:
        return TransientError(f"the index {self._index} is stale, or the file is damaged: {finding}")

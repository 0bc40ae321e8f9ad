"""Lists directories over HTTP(S), by their index pages and by questions about single files."""

import contextlib
import re
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from email.utils import parsedate_to_datetime
from urllib.parse import quote, unquote, urlsplit

from pump.background import in_thread
from pump.config.endpoint import redact
from pump.errors import CutError, NotFoundError, OverloadError, TransientError
from pump.routing.origins import UrlPolicy
from pump.transfer import files
from pump.transfer.base import Entry, Write
from pump.transfer.http import answers
from pump.transfer.http.index_page import is_generated, shown_time
from pump.transfer.http.index_page import parse as parse
from pump.transfer.http.session import Response
from pump.transfer.listing import Folder, Subdirectory, Tree, Unreadable, Untyped
from pump.transfer.network import UnconfirmedEndError
from pump.transfer.throttle import Throttle

Request = Callable[[str, str, UrlPolicy, Mapping[str, str]], Awaitable[Response]]
ReadBody = Callable[[Response, Write], Awaitable[None]]

REMEMBERED = 100_000  # directories
_SUFFIX = re.compile(r".\.[A-Za-z]\w{0,7}$")


class IndexReader:
    """Reads one server's index pages, and remembers its dialect."""

    def __init__(self, request: Request, copy: ReadBody, unpack: ReadBody) -> None:
        self._request = request
        self._copy = copy
        self._unpack = unpack
        self._takes_head: bool | None = None
        self._marks_directories: bool | None = None  # whether its pages show which links are directories'
        self.generated: set[str] = set()  # the URLs whose pages have been the server's own indexes
        self.clock: float | None = None

    def list(self, url: str, *, recursive: bool, throttle: Throttle | None) -> Tree:
        return _IndexTree(self, url, throttle, recursive=recursive)

    async def read(self, url: str, query: str) -> Folder:
        page = bytearray()

        async def collect(chunk: bytes) -> None:
            page.extend(chunk)
            files.check_listing_size(len(page), redact(url))

        with contextlib.closing(await self._request("GET", url + query, UrlPolicy(), {})) as response:
            self._read_clock(response)
            packed = answers.is_packed_for_the_trip(response, url, None)
            with contextlib.suppress(UnconfirmedEndError):  # the page's last tag tells, below
                await (self._unpack if packed else self._copy)(response, collect)
        if not (response.is_framed or b"</html>" in page.lower()):
            raise CutError(f"{redact(url)}: the index page broke off")
        asked, got = _path_of(url), _path_of(response.url)
        if answers.is_redirect_to_page(response, url + query) or (
            asked.startswith(got) and asked[len(got) + 1 :]
        ):
            raise TransientError(f"{redact(url)} redirects to {redact(response.url)}, which is not its index")
        entries, subdirectories = await in_thread(
            parse, bytes(page), response.url, asked if asked == f"{got}/" else None
        )
        if any(entry.tag for entry in entries) or await in_thread(is_generated, bytes(page)):
            if len(self.generated) >= REMEMBERED:
                self.generated.clear()
            self.generated.add(url)
        elif url in self.generated and (entries or subdirectories):  # a maintenance page has links too
            raise TransientError(
                f'{redact(url)} is no longer an index page: if that is meant, restart once without "remove"'
            )
        if subdirectories and self._marks_directories is None:
            self._marks_directories = True
        if not self._marks_directories:
            entries = [Untyped(e.path, e.size, None, e.tag) if self._in_doubt(e) else e for e in entries]
        return entries, subdirectories

    def _in_doubt(self, entry: Entry) -> bool:
        """Whether this may be a directory. Until the server has hidden one, a suffix speaks for a file."""
        if entry.tag and (entry.size is None or entry.size % 4096):
            return False
        return self._marks_directories is False or not _SUFFIX.search(entry.path)

    def _read_clock(self, response: Response) -> None:
        with contextlib.suppress(ValueError, OverflowError):
            self.clock = parsedate_to_datetime(response.headers.get("Date", "")).timestamp() - time.time()

    async def describe(self, url: str, entry: Entry) -> Entry:
        """Add what the server says of a file to what a listing does."""
        response = await self._ask(url)
        if _path_of(response.url).endswith(f"/{entry.path.rpartition('/')[2]}/"):
            self._marks_directories = False
            return Subdirectory(entry.path)
        if answers.is_redirect_to_page(response, url):
            return Entry(entry.path, entry.size)
        headers, size = response.headers, answers.size_of_file(response, url, entry.size)
        length = headers.get("Content-Length", "")
        if response.status != 200:
            length = headers.get("Content-Range", "").rpartition("/")[2]
            size = int(length) if length.isdecimal() and len(length) < 19 else entry.size
        return Entry(
            entry.path, size, answers.mtime(response), f"{headers.get('ETag', '')} {length}".strip() or None
        )

    async def _ask(self, url: str) -> Response:
        """Get a file's headers by HEAD, or where that is refused, by a GET of its first byte."""
        refused = False
        if self._takes_head is not False:
            try:
                with contextlib.closing(await self._request("HEAD", url, UrlPolicy(), {})) as response:
                    self._takes_head = True
                    return response
            except TransientError as error:
                if not _is_about_the_file(error) or (self._takes_head and isinstance(error, NotFoundError)):
                    raise
                refused = not self._takes_head
        with contextlib.closing(await self._request("GET", url, UrlPolicy(), {"Range": "bytes=0-0"})) as part:
            if part.status != 200:
                await part.read()  # so that the connection can be used again
            if refused:
                self._takes_head = False
            return part


class _IndexTree(Tree):
    """A tree of index pages."""

    batch = 1
    shows_times = True

    def __init__(self, reader: IndexReader, url: str, throttle: Throttle | None, *, recursive: bool) -> None:
        super().__init__(self._read_folder, throttle, recursive=recursive)
        top, mark, query = url.partition("?")
        self._reader = reader
        self._top = top if top.endswith("/") else f"{top}/"
        self._query = mark + query

    def _url(self, path: str) -> str:
        return self._top + quote(path, errors="surrogateescape")

    async def _read_folder(self, directory: str) -> Folder:
        folder = await self._reader.read(self._url(directory), self._query)
        self.clock = self._reader.clock
        return folder

    async def describe(self, entries: Sequence[Entry]) -> list[Entry | None]:
        return [await self._describe(entry) for entry in entries]

    async def _describe(self, entry: Entry) -> Entry:
        try:
            return await self._reader.describe(self._url(entry.path), entry)
        except TransientError as error:
            if not _is_about_the_file(error):
                raise
            return Unreadable(entry.path, reason=str(error))

    def is_generated(self, directory: str) -> bool:
        return self._url(directory) in self._reader.generated

    def expect_generated(self, directory: str) -> None:
        self._reader.generated.add(self._url(directory))

    def shown_time(self, entry: Entry) -> float | None:
        return shown_time(entry.tag or "")


def _is_about_the_file(error: TransientError) -> bool:
    """Whether a failure is neither the connection's nor the server's limit, which the throttle must see."""
    return files.is_refusal(error) and not isinstance(error, OverloadError)


def _path_of(url: str) -> str:
    return unquote(urlsplit(url).path, errors="surrogateescape")

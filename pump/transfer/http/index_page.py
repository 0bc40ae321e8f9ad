"""Reads the index pages that web servers make of directories. No I/O."""

import re
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import lru_cache
from html.parser import HTMLParser
from urllib.parse import unquote, urljoin, urlsplit

from pump.config.endpoint import redact
from pump.errors import TransientError
from pump.transfer.base import Entry
from pump.transfer.listing import Folder

# After the link: "31-Dec-2026 11:49  9300" from nginx, "2026-12-31 11:49  9.1K" from Apache and lighttpd.
_AFTER = re.compile(
    r"(?<!\S)(\d[\w-]{7,10} \d\d:\d\d(?::\d\d)?) (\d[\d.]{0,19}[A-Za-z]*|-)(?!\S)"
    r"(?=( (?:[KMGT]i?B?|\d{3})(?!\S))?)",  # "12 KB" and "12 345" are not 12 bytes
    re.IGNORECASE,
)
# Before it, from IIS: "3/4/2026 7:30 AM 9300", or "Wednesday, March 4, 2026 7:30 AM <dir>".
_BEFORE = re.compile(r"(.{8,40} \d\d?:\d\d(?::\d\d)?(?: [AP]M)?) (\d{1,20}|<dir>)")
_CLOCK = re.compile(r"(.+?)[ T](\d\d?):(\d\d)(?::(\d\d))?(?: ([AP])M)?")
_DATES = ("%d-%b-%Y", "%Y-%m-%d", "%Y-%b-%d", "%m/%d/%Y", "%d/%m/%Y", "%d.%m.%Y", "%A, %B %d, %Y")
_SIGNS_OF_AN_INDEX = re.compile(
    r"index of|directory listing|\[to parent directory\]|<h1>[^<\s]{1,300} - /[^<]{0,4000}</h1><hr>"
    r'|<(?:b>|span id="count">)0</\w+> files',
    re.IGNORECASE,
)
_PLAIN_NAME = re.compile(r"(?:\./)?([\w%+=,@~-][\w%+=,@~.-]*/?)")


@dataclass(slots=True)
class _Link:
    """A link, and what stands in its row."""

    href: str
    before: list[str]
    text: list[str] = field(default_factory=list)
    after: list[str] = field(default_factory=list)
    time: str = ""  # from Caddy's <time datetime>
    size: str = ""  # from its <td data-order> or <td data-size>


def parse(page: bytes, url: str, directory: str | None = None) -> Folder:
    """The links that lead one step below the page's URL, or below this unquoted path.

    The time beside a link is in a zone that the page does not name, so it serves only as a tag.
    """
    text = page.decode(errors="surrogateescape")
    links = _LinkParser()
    links.feed(text)
    links.close()
    own = unquote(urlsplit(url).path, errors="surrogateescape").rpartition("/")[0] + "/"
    directory = directory or own
    entries: dict[str, Entry] = {}
    subdirectories: dict[str, None] = {}
    stray = False  # whether a row that looks like a file's leads elsewhere
    for link in links.found:
        name, (size, tag) = _name_below(url, directory, link.href, directory == own), _details(link)
        if not name:
            stray = stray or (bool(tag) and size != "-")
        elif name.endswith("/") or size == "-" or _has_slash_in_its_text(link):
            subdirectories[name.removesuffix("/")] = None
        elif tag:
            entries[name] = Entry(name, int(size) if size.isdecimal() else None, None, tag)
        else:
            entries.setdefault(name, Entry(name))  # an icon may link to the file as well
    if not (entries or subdirectories) and (stray or not _SIGNS_OF_AN_INDEX.search(text)):
        # A login or maintenance page must not pass for an empty directory.
        raise TransientError(f"{redact(url)} is not an index page: it links to nothing below itself")
    return [entry for name, entry in entries.items() if name not in subdirectories], list(subdirectories)


def is_generated(page: bytes) -> bool:
    """Whether a page has the words of a server's own index."""
    return bool(_SIGNS_OF_AN_INDEX.search(page.decode(errors="surrogateescape")))


def shown_time(tag: str) -> float | None:
    """The time in a tag, read as UTC. If day and month can be swapped, the later date that has come."""
    if not (found := _CLOCK.match(tag)):
        return None
    date, hour, minute, second, half = found.groups()
    hours = int(hour) % 12 + 12 * (half == "P") if half else int(hour)
    days = [day for day in _days(date) if day < time.time() + 86_400]
    return max(days) + 3600 * hours + 60 * int(minute) + int(second or 0) if days else None


@lru_cache(maxsize=1024)
def _days(date: str) -> list[float]:
    days = []
    for form in _DATES:
        try:
            days.append(datetime.strptime(date, form).replace(tzinfo=UTC).timestamp())
        except ValueError:
            continue
    return days


def _details(link: _Link) -> tuple[str, str | None]:
    """The size if it is exact, or "-" for a directory's; and all that shows of the file's version."""
    if link.time:
        exact = link.size if link.size.isdecimal() and len(link.size) <= 20 else ""
        return exact, f"{link.time} {exact}"
    if found := _AFTER.search(_joined(link.after)):
        return "" if found[3] and found[2] != "-" else found[2], found[0]
    if found := _BEFORE.fullmatch(_joined(link.before)):
        return "-" if found[2] == "<dir>" else found[2], found[0]
    return "", None


def _joined(texts: list[str]) -> str:
    return " ".join(" ".join(texts).split())


def _has_slash_in_its_text(link: _Link) -> bool:
    after = "".join(link.after[:1])
    return "".join(link.text).endswith("/") or (after[:1] == "/" and not after[1:2].strip())


def _name_below(url: str, directory: str, href: str, is_base: bool) -> str:
    """The name that a link leads to, with a slash if it is a directory's; or nothing."""
    if is_base and (plain := _PLAIN_NAME.fullmatch(href)):  # most are, and this is ten times as quick
        name = unquote(plain[1], errors="surrogateescape")
    else:
        try:
            page, link = urlsplit(url), urlsplit(urljoin(url, href))
            if link.query or (link.scheme, link.hostname, link.port) != (
                page.scheme,
                page.hostname,
                page.port,
            ):
                return ""
        except ValueError:
            return ""
        path = unquote(link.path, errors="surrogateescape")
        if path[: len(directory)].lower() != directory.lower():  # IIS spells it as it is on its disk
            return ""
        name = path[len(directory) :]
    return name if "/" not in name[:-1] and name.rstrip("/") not in ("", ".", "..") else ""


class _LinkParser(HTMLParser):
    """Collects each link with the text around it, as far as the next link or row."""

    def __init__(self) -> None:
        super().__init__()
        self.found: list[_Link] = []
        self._texts: list[str] = []  # where text goes now
        self._row: _Link | None = None

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a":
            self._row = _Link(dict(attrs).get("href") or "", [] if self._row else self._texts)
            self.found.append(self._row)
            self._texts = self._row.text
        elif tag in ("tr", "hr", "br"):
            self._texts, self._row = [], None
        elif self._row and tag == "time":
            self._row.time = (dict(attrs).get("datetime") or "").strip()[:40]
        elif self._row and tag == "td" and attrs:
            named = dict(attrs)
            self._row.size = self._row.size or named.get("data-size") or named.get("data-order") or ""

    def handle_endtag(self, tag: str) -> None:
        if tag == "a" and self._row:
            self._texts = self._row.after

    def handle_data(self, data: str) -> None:
        self._texts.append(data)

"""Reads the index pages that web servers make of directories."""

import re
from html.parser import HTMLParser
from urllib.parse import unquote, urljoin, urlsplit

from pump.config.endpoint import redact
from pump.errors import TransientError
from pump.transfer.base import Entry
from pump.transfer.files import Folder

# "31-Dec-2026 11:49  9300" from nginx, "2026-12-31 11:49  9.1K" from Apache.
_DETAILS = re.compile(
    r"(?<!\S)(\d[\w-]{7,10} \d\d:\d\d(?::\d\d)?) (\d[\d.]{0,19}[A-Za-z]*)(?!\S)"
    r"(?=( (?:[KMGT]i?B?|\d{3})(?!\S))?)",  # "12 KB" and "12 345" are not 12 bytes
    re.IGNORECASE,
)
_TITLE = re.compile(r"index of|directory listing", re.IGNORECASE)


def parse(page: bytes, url: str) -> Folder:
    """The links that lead one step below the page's URL.

    The time beside a link is in a zone that the page does not name, so it serves only as a tag.
    """
    text = page.decode(errors="surrogateescape")
    links = _LinkParser()
    links.feed(text)
    links.close()
    entries: dict[str, Entry] = {}
    subdirectories: dict[str, None] = {}
    for href, beside in links.found:
        name = _name_below(url, href)
        if name.endswith("/"):
            subdirectories[name[:-1]] = None
        elif name and (details := _DETAILS.search(" ".join(" ".join(beside).split()))):
            exact = details[2].isdecimal() and not details[3]
            entries[name] = Entry(name, int(details[2]) if exact else None, None, details[0])
        elif name:
            entries.setdefault(name, Entry(name))  # an icon may link to the file as well
    if not (entries or subdirectories or _TITLE.search(text)):
        # A login or maintenance page must not pass for an empty directory.
        raise TransientError(f"{redact(url)} is not an index page: it links to nothing below itself")
    return list(entries.values()), list(subdirectories)


def _name_below(url: str, href: str) -> str:
    """The name that a link leads to, with a slash if it is a directory's; or nothing."""
    try:
        page, link = urlsplit(url), urlsplit(urljoin(url, href))
        if link.query or (link.scheme, link.hostname, link.port) != (page.scheme, page.hostname, page.port):
            return ""
    except ValueError:
        return ""
    directory = unquote(page.path, errors="surrogateescape").rpartition("/")[0] + "/"
    path = unquote(link.path, errors="surrogateescape")
    name = path[len(directory) :]
    below = path.startswith(directory) and "/" not in name[:-1] and name.rstrip("/") not in ("", ".", "..")
    return name if below else ""


class _LinkParser(HTMLParser):
    """Collects each link with the text between its end and the next link or table row."""

    def __init__(self) -> None:
        super().__init__()
        self.found: list[tuple[str, list[str]]] = []
        self._beside: list[str] | None = None

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in ("a", "tr", "hr"):
            self._beside = None
        if tag == "a":
            self.found.append((dict(attrs).get("href") or "", []))

    def handle_endtag(self, tag: str) -> None:
        if tag == "a" and self.found:
            self._beside = self.found[-1][1]

    def handle_data(self, data: str) -> None:
        if self._beside is not None:
            self._beside.append(data)

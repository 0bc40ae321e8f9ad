"""The URLs that are asked for, and where each would land. Nothing here reaches a server."""

import codecs
import os
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from pump.announcement import Announcement
from pump.config.endpoint import Endpoint, hide_secrets, redact
from pump.config.flow import Flow
from pump.errors import SettingsError
from pump.events import Kind
from pump.flow.stages.filter import Filter
from pump.routing.origins import Trust
from pump.routing.versions import digest

MAX_LIST = 64 * 2**20
MOST_NAMED = 10  # of the URLs that cannot be fetched


class File(NamedTuple):
    """One file to fetch."""

    url: str
    origin: str
    path: str = ""  # where it lands; empty if a flow of the user's decides that
    signature: bytes = b""  # stands for the URL and what is made of it
    is_copy: bool = True  # it is neither a subset nor unpacked

    @property
    def announcement(self) -> Announcement:
        # With the tag, a second run finds the first one's unfinished item, and what that has of the file.
        return msgspec.structs.replace(Announcement.from_url(self.url), tag=self.signature.hex())


def read_list(content: bytes, name: str) -> Iterator[tuple[str, str]]:
    """Yield the place and the URL of each line that has one."""
    if len(content) > MAX_LIST:
        raise SettingsError(f"{name} is larger than the limit of {MAX_LIST:,} bytes: split it")
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # as PowerShell's ">" writes
    try:
        text = content.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeError:
        raise SettingsError(f"{name} is not UTF-8 text") from None
    for number, line in enumerate(text.replace("\ufeff", "").splitlines(), start=1):
        url = line.replace("\t", " ").partition(" #")[0].strip()
        if url and not url.startswith("#"):
            yield f"{name}, line {number}", url


def check_urls(given: Iterable[tuple[str, str]]) -> list[File]:
    """Return each URL once, in order. Raise SettingsError, with their places, if any is not a file's."""
    files: dict[str, File] = {}
    mistakes = []
    for place, url in given:
        try:
            endpoint = Endpoint.parse(url)
            if endpoint.path.endswith("/") or not endpoint.path:
                raise ValueError(f"{redact(url)} names a directory: give the URLs of its files")
        except ValueError as error:
            mistakes.append(f"{place}: {error}")
            continue
        url = url.partition("#")[0]
        files.setdefault(url, File(url, endpoint.server))
    _refuse(mistakes)
    return list(files.values())


def place(files: Iterable[File], flow: Flow) -> list[File]:
    """Give each file its path. Raise SettingsError if one has none, or two want the same."""
    judge, now = Filter(flow).judge, time.time()
    placed: dict[str, File] = {}
    mistakes = []
    for file in files:
        result = judge(Announcement.from_url(file.url), Trust.OWN, now)
        if result.kind is not Kind.ACCEPTED:
            cause = result.detail.removeprefix("the flow has no masks: ")
            mistakes.append(f"{redact(file.url)}: {hide_secrets(cause)}")
            continue
        item = result.candidates[0].item
        if other := placed.get(item.location):
            mistakes.append(_collision(other.url, file.url, item.location, mirror=flow.mirror))
        signature = digest(file.url, item.conversion, str(flow.index))
        placed.setdefault(
            item.location, File(file.url, file.origin, item.location, signature, not item.conversion)
        )
    for directory in {os.path.dirname(path) for path in placed} if flow.mirror else ():
        for path in map(str, (directory, *Path(directory).parents)):
            if path in placed:
                mistakes.append(f"{redact(placed[path].url)} would land as {path}, which is also a directory")
    _refuse(list(dict.fromkeys(mistakes)))
    return list(placed.values())


def _collision(first: str, second: str, path: str, *, mirror: bool) -> str:
    advice = "give --mirror, to keep each URL's directories"
    if mirror or Endpoint.parse(first).path == Endpoint.parse(second).path:
        advice = "even --mirror cannot tell them apart, so fetch each with a --to of its own"
    both = f"{redact(first)} and {redact(second)}"
    if redact(first) == redact(second):
        both = f"two URLs that differ only in their queries, at {redact(first)},"
    return f"{both} would both land as {path}: {advice}"


def _refuse(mistakes: list[str]) -> None:
    if mistakes:
        more = [f"and {len(mistakes) - MOST_NAMED:,} more"] * (len(mistakes) > MOST_NAMED)
        raise SettingsError("\n".join([*mistakes[:MOST_NAMED], *more, "Nothing was fetched."]))

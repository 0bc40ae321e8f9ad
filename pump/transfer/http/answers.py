"""What an HTTP answer's status and headers mean for a download."""

import functools
import re
import time
from datetime import UTC, datetime
from email.utils import mktime_tz, parsedate_tz
from http.client import responses
from urllib.parse import urlsplit

from pump.config.endpoint import redact
from pump.errors import (
    BusyError,
    LoginError,
    NotFoundError,
    OverloadError,
    ServerError,
    TransientError,
    UnavailableError,
)
from pump.transfer.http.session import Response

MAX_RETRY_AFTER = 3600
_PAGE_PATH = re.compile(r"/(log-?[io]n|sign[-_]?in|sso|authorize|maintenance|error|[45]0\d)(\.\w+|/)?$", re.I)
_CONTENT_RANGE = re.compile(r"bytes (\d{1,20})-(\d{1,20})/(\d{1,20})")


def refusal(response: Response, *, logged_in: bool) -> TransientError:
    """The error for an answer that is not the file."""
    status = response.status
    message = f"{redact(response.url)}: {status} {responses.get(status, '')}".rstrip()
    if status == 401 and not logged_in:
        # No login was refused, and the server's other paths may be open to all.
        return TransientError(f"{message}: give its user and password, or a token, in a [[remote]]")
    if status == 401 and "expired" in response.headers.get("WWW-Authenticate", "").lower():
        return UnavailableError(f"{message}: the token has expired")
    if status in (401, 407):
        return LoginError(f"{message}: the login was refused")
    if status == 302 and "Location" not in response.headers:
        return BusyError(
            f"{message} with no Location, which means too many requests", retry_after=_retry_after(response)
        )
    if status == 429 or (status == 503 and "Retry-After" in response.headers):
        return BusyError(message, retry_after=_retry_after(response))
    kinds = {404: NotFoundError, 410: NotFoundError, 503: OverloadError}
    return kinds.get(status, ServerError if status >= 500 else TransientError)(message)


def _retry_after(response: Response) -> float | None:
    value = response.headers.get("Retry-After", "")
    if value.isdecimal():
        return min(float(value), MAX_RETRY_AFTER)
    if (until := _timestamp(value)) is None:
        return None
    now = _timestamp(response.headers.get("Date", "")) or time.time()
    return max(0, min(until - now, MAX_RETRY_AFTER))


@functools.lru_cache(maxsize=256)
def _timestamp(date: str) -> float | None:
    try:
        parsed = parsedate_tz(date)
        return datetime.fromtimestamp(mktime_tz(parsed), UTC).timestamp() if parsed else None
    except (ValueError, OverflowError, OSError):  # not a time that a file can have
        return None


def mtime(response: Response) -> float | None:
    return _timestamp(response.headers.get("Last-Modified", ""))


def length(response: Response) -> int | None:
    """The size of the body as it is sent, if the server gives it."""
    value = "" if "Transfer-Encoding" in response.headers else response.headers.get("Content-Length", "")
    return int(value) if value.isdecimal() and len(value) < 21 else None


def media_type(response: Response) -> str:
    return response.headers.get("Content-Type", "").partition(";")[0].strip().lower()


def size_of_file(response: Response, url: str, listed: int | None) -> int | None:
    """A file's size, from the answer to a HEAD request and the exact size that a listing gave.

    The answer may describe a login page or a truncated copy, so it can only add to what is listed.
    """
    is_page = media_type(response) == "text/html" and not url.lower().endswith((".html", ".htm"))
    size = None if is_page or "Content-Encoding" in response.headers else length(response)
    return listed if size is None or size >= 2**63 else max(size, listed or 0)


def is_redirect_to_page(response: Response, url: str) -> bool:
    """Whether a request for a file has ended at a directory's index, or a login or error page by its name."""
    if response.url == url or media_type(response) != "text/html":
        return False
    asked, got = urlsplit(url).path, urlsplit(response.url).path
    return got == f"{asked}/" or bool(_PAGE_PATH.search(got) and not _PAGE_PATH.search(asked))


def validator(response: Response) -> str | None:
    """What names this version of the file in If-Range. A weak ETag does not."""
    value = response.headers.get("ETag") or response.headers.get("Last-Modified")
    return value if value and value.isascii() and value.isprintable() and value[:2] != "W/" else None


def version(response: Response) -> str | None:
    """The validator, unless the file could change again within its second: ETags are often made of that."""
    modified = response.headers.get("Last-Modified")
    return None if modified and modified == response.headers.get("Date") else validator(response)


def content_range(response: Response) -> tuple[int, int, int] | None:
    """The first and last byte of a partial answer, and the size of the whole file."""
    found = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
    return (int(found[1]), int(found[2]), int(found[3])) if found and response.status == 206 else None


def is_whole(response: Response) -> bool:
    """Whether the answer to a request for a range is the whole file. Some servers give a part as 200."""
    return response.status == 200 and "Content-Range" not in response.headers


def continues(response: Response, offset: int, version: str | None) -> bool:
    """Whether a partial answer is all the rest of that version. Some servers ignore If-Range."""
    if not (given := content_range(response)) or validator(response) != version:
        return False
    first, last, total = given
    return first == offset and last + 1 == total


def is_packed_for_the_trip(response: Response, url: str, size: int | None) -> bool:
    """Whether the server compressed the file unasked, rather than labelling one that is stored so."""
    if response.headers.get("Content-Encoding", "").lower() not in ("gzip", "x-gzip"):
        return False
    if size is not None and "Content-Length" in response.headers:
        return response.headers["Content-Length"] != str(size)
    return not url.partition("?")[0].lower().endswith((".gz", ".tgz", ".svgz"))

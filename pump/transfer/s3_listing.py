"""Lists an S3 directory that holds a key such as "a//b", at which obstore gives up the whole listing."""

import contextlib
import hashlib
import hmac
import re
import time
from collections.abc import Awaitable, Callable
from datetime import datetime
from urllib.parse import quote, unquote_plus
from xml.etree import ElementTree

from pump.aws import Keys
from pump.config.endpoint import Endpoint
from pump.errors import TransientError
from pump.transfer import files
from pump.transfer.base import Entry
from pump.transfer.http.session import Response
from pump.transfer.listing import Folder, Unreadable

UNFIT_KEY = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]|//|(^|/)\.\.?(/|$)")


async def read_folder(place: Endpoint, get: Callable[[str], Awaitable[Response]]) -> Folder:
    """Read each page of a prefix. `get` sends a query to the bucket, and returns an answer of 200."""
    prefix = place.path.removeprefix("/")
    entries, subdirectories = list[Entry](), list[str]()
    query = {"delimiter": "/", "encoding-type": "url", "list-type": "2", "prefix": prefix}
    while True:
        page = await _read_page(place, await get(_canonical(query)))
        is_quoted = page.findtext("{*}EncodingType") == "url"
        for row in (*page.findall("{*}Contents"), *page.findall("{*}CommonPrefixes")):
            key = row.findtext("{*}Key") or row.findtext("{*}Prefix") or ""
            key = unquote_plus(key, errors="surrogateescape") if is_quoted else key
            name = key[len(prefix) :]
            if UNFIT_KEY.search(f"/{key}"):
                entries.append(Unreadable(name, reason=f"the key {key!r} is not a path that a file can have"))
            elif name.endswith("/"):
                subdirectories.append(name[:-1])
            elif name:
                entries.append(_entry(name, row))
        if page.findtext("{*}IsTruncated") != "true":
            return entries, subdirectories
        token = page.findtext("{*}NextContinuationToken")
        if not token or token == query.get("continuation-token"):
            raise TransientError(f"{place}: the listing is cut short, and does not say where it goes on")
        query["continuation-token"] = token


async def _read_page(place: Endpoint, response: Response) -> ElementTree.Element:
    body = bytearray()
    with contextlib.closing(response):
        while chunk := await response.read():
            body += chunk
            files.check_listing_size(len(body), place)
    with contextlib.suppress(ElementTree.ParseError):
        if b"<!DOCTYPE" not in body and (page := ElementTree.fromstring(body)).tag.endswith(
            "ListBucketResult"
        ):
            return page
    raise TransientError(f"{place}: the answer is not a bucket's listing")


def _entry(name: str, row: ElementTree.Element) -> Entry:
    try:
        mtime = datetime.fromisoformat(row.findtext("{*}LastModified") or "").timestamp()
        return Entry(name, int(row.findtext("{*}Size") or ""), mtime, row.findtext("{*}ETag"))
    except ValueError:
        return Unreadable(name, reason="its size or time is not understood")


def _canonical(query: dict[str, str]) -> str:
    return "&".join(f"{name}={quote(value, safe='')}" for name, value in sorted(query.items()))


def signed_headers(keys: Keys, region: str, host: str, path: str, query: str) -> dict[str, str]:
    """The headers of a GET, by AWS's Signature Version 4. obstore signs no URL that has a query."""
    now, no_body = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime()), hashlib.sha256().hexdigest()
    headers = {"host": host, "x-amz-content-sha256": no_body, "x-amz-date": now}
    headers |= {"x-amz-security-token": keys.token} if keys.token else {}
    names, scope = ";".join(headers), f"{now[:8]}/{region}/s3/aws4_request"
    request = "\n".join(("GET", path, query, *(f"{n}:{v}" for n, v in headers.items()), "", names, no_body))
    text = "\n".join(("AWS4-HMAC-SHA256", now, scope, hashlib.sha256(request.encode()).hexdigest()))
    signature = f"AWS4{keys.secret_key}".encode()
    for part in (*scope.split("/"), text):
        signature = hmac.digest(signature, part.encode(), "sha256")
    credential = f"Credential={keys.access_key}/{scope}, SignedHeaders={names}, Signature={signature.hex()}"
    return headers | {"Authorization": f"AWS4-HMAC-SHA256 {credential}"}

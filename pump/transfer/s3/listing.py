"""What a bucket's listings say of a directory, or of one object."""

from datetime import datetime
from urllib.parse import unquote_plus
from xml.etree import ElementTree

from pump.config.endpoint import Endpoint
from pump.errors import TransientError
from pump.transfer.base import Entry
from pump.transfer.listing import Folder, Unreadable
from pump.transfer.s3.bucket import UNFIT_KEY, Bucket, document, key_of


async def read_folder(bucket: Bucket, place: Endpoint) -> Folder:
    """Read each page of a prefix. A key such as "a//b" costs only itself."""
    prefix = key_of(place)
    entries, subdirectories = list[Entry](), list[str]()
    query = {"delimiter": "/", "prefix": prefix}
    while True:
        page = await _read_page(bucket, place, query)
        for key, row in _rows(page):
            name = key[len(prefix) :]
            if UNFIT_KEY.search(f"/{key}"):
                entries.append(Unreadable(name, reason=f"the key {key!r} is not a path that a file can have"))
            elif name.endswith("/"):
                subdirectories.append(name[:-1])
            elif name:  # else the object only stands for the directory
                entries.append(_entry(name, row))
        if page.findtext("IsTruncated") != "true":
            return entries, subdirectories
        token = page.findtext("NextContinuationToken")
        if not token or token == query.get("continuation-token"):
            raise TransientError(f"{place}: the listing is cut short, and does not say where it goes on")
        query["continuation-token"] = token


async def find(bucket: Bucket, place: Endpoint) -> Entry | None:
    """One object, as a listing shows it. The time in the answer to HEAD would be less exact."""
    key = key_of(place)
    folder, _, name = key.rpartition("/")
    page = await _read_page(bucket, place, {"prefix": key, "max-keys": "1"})
    if found := next((_entry(name, row) for listed, row in _rows(page) if listed == key), None):
        return found
    if page.findtext("IsTruncated") != "true":
        return None
    # Not every server lists in order.
    entries, _ = await read_folder(bucket, Endpoint("s3", place.host, path=f"/{folder}".rstrip("/") + "/"))
    return next((entry for entry in entries if entry.path == name), None)


async def _read_page(bucket: Bucket, place: Endpoint, query: dict[str, str]) -> ElementTree.Element:
    _, body = await bucket.call("GET", place, "", query | {"encoding-type": "url", "list-type": "2"})
    if (page := document(body, "ListBucketResult")) is None:
        raise TransientError(f"{place}: the answer is not a bucket's listing")
    return page


def _rows(page: ElementTree.Element) -> list[tuple[str, ElementTree.Element]]:
    """Each object and each common prefix, with its key."""
    rows = [*page.findall("Contents"), *page.findall("CommonPrefixes")]
    keys = [row.findtext("Key") or row.findtext("Prefix") or "" for row in rows]
    if page.findtext("EncodingType") == "url":
        keys = [unquote_plus(key, errors="surrogateescape") for key in keys]
    return list(zip(keys, rows, strict=True))


def _entry(name: str, row: ElementTree.Element) -> Entry:
    try:
        mtime = datetime.fromisoformat(row.findtext("LastModified") or "").timestamp()
        return Entry(name, int(row.findtext("Size") or ""), mtime, row.findtext("ETag"))
    except ValueError:
        return Unreadable(name, reason="its size or time is not understood")

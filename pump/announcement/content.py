"""Digests and inline content, as v03 and WNM carry them."""

import base64
import binascii
import hashlib
import zlib
from typing import Any

from pump.announcement.limits import DIGEST_SIZES, MAX_MESSAGE
from pump.announcement.model import Checksum

_GZIP = 16 + zlib.MAX_WBITS


def digest_name(method: str) -> str | None:
    """hashlib's name for a method that pump verifies."""
    if method in DIGEST_SIZES:
        return method
    name = method.lower().replace("sha-", "sha").replace("-", "_")
    return name if name in DIGEST_SIZES else None


def read_digest(method: str, value: str) -> Checksum | None:
    """Read base64 or hex, which differ in length: senders use both, whatever their format asks for."""
    size = DIGEST_SIZES[method]
    try:
        digest = bytes.fromhex(value) if len(value) == 2 * size else binascii.a2b_base64(value)
    except ValueError:
        return None
    return Checksum(method, digest) if len(digest) == size else None


def write_digest(checksum: Checksum) -> dict[str, str]:
    return {"method": checksum.method.replace("_", "-"), "value": base64.b64encode(checksum.digest).decode()}


def read_content(content: Any, size: int | None, checksum: Checksum | None) -> bytes | None:
    """The inline file, or None if anything about it is wrong: the link still serves."""
    if not isinstance(content, dict) or not isinstance(content.get("value"), str):
        return None
    try:
        data = _unpack(str(content.get("encoding")).lower(), content["value"])
    except (ValueError, zlib.error):
        return None
    if data is None or size not in (None, len(data)) or content.get("size") not in (None, len(data)):
        return None
    if checksum and hashlib.new(checksum.method, data, usedforsecurity=False).digest() != checksum.digest:
        return None
    return data


def _unpack(encoding: str, value: str) -> bytes | None:
    if encoding in ("utf-8", "iso-8859-1"):
        return value.encode(encoding)
    packed = base64.b64decode("".join(value.split()), validate=True)
    if encoding == "gzip":
        inflater = zlib.decompressobj(_GZIP)
        data = inflater.decompress(packed, MAX_MESSAGE)
        return data if inflater.eof and not inflater.unused_data else None
    return packed if encoding == "base64" else None


def write_content(data: bytes) -> dict[str, str]:
    """Always base64: it carries any bytes, in a length that is known beforehand."""
    return {"encoding": "base64", "value": base64.b64encode(data).decode()}

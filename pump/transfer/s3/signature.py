"""AWS's Signature Version 4, as S3 takes it. It does no I/O."""

import functools
import hashlib
import hmac
import time
from collections.abc import Mapping
from urllib.parse import quote

from pump.connections.aws import Keys

NO_BODY = hashlib.sha256().hexdigest()


def canonical_query(query: Mapping[str, str]) -> str:
    """The form of a query that is both signed and sent."""
    return "&".join(f"{name}={quote(value, safe='')}" for name, value in sorted(query.items()))


def signed_headers(
    keys: Keys, region: str, method: str, host: str, path: str, query: str, sha256: str, now: float
) -> dict[str, str]:
    """The headers that sign a request. The server refuses a body whose digest is not `sha256`."""
    stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(now))
    headers = {"host": host, "x-amz-content-sha256": sha256, "x-amz-date": stamp}
    headers |= {"x-amz-security-token": keys.token} if keys.token else {}
    names, scope = ";".join(headers), f"{stamp[:8]}/{region}/s3/aws4_request"
    request = "\n".join((method, path, query, *(f"{n}:{v}" for n, v in headers.items()), "", names, sha256))
    text = "\n".join(("AWS4-HMAC-SHA256", stamp, scope, hashlib.sha256(request.encode()).hexdigest()))
    # Unlike `hmac.digest`, this keeps the interpreter's lock, which is slow to get back from a thread.
    signature = hmac.new(_signing_key(keys.secret_key, scope), text.encode(), "sha256").hexdigest()
    credential = f"Credential={keys.access_key}/{scope}, SignedHeaders={names}, Signature={signature}"
    return headers | {"Authorization": f"AWS4-HMAC-SHA256 {credential}"}


@functools.lru_cache(maxsize=64)
def _signing_key(secret: str, scope: str) -> bytes:
    key = f"AWS4{secret}".encode()
    for part in scope.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    return key

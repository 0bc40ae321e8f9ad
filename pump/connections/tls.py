"""TLS settings for a remote. Certificates and host names are always verified."""

import functools
import ssl
from pathlib import Path

from pump.config.remote import Remote
from pump.errors import UnavailableError


def context(remote: Remote) -> ssl.SSLContext:
    """The context for connections to a remote. It is shared: do not change it.

    Raise UnavailableError if a file that the remote names cannot be used.
    """
    key = remote.key if remote.certificate else None
    passphrase = remote.passphrase.get_secret_value() if remote.passphrase else ""
    files = [file for file in (remote.ca, remote.certificate, key) if file]
    try:
        changed = tuple(file.stat().st_mtime_ns for file in files)
        return _context(remote.ca, remote.certificate, key, passphrase, changed)
    except OSError as error:
        raise UnavailableError(
            f"cannot load {', '.join(map(str, files))} for {remote.url}: {error.strerror}; "
            "check the remote's ca, certificate, key and passphrase (the files must be PEM)"
        ) from None


@functools.lru_cache(maxsize=64)
def _context(
    ca: Path | None, certificate: Path | None, key: Path | None, passphrase: str, changed: tuple[int, ...]
) -> ssl.SSLContext:
    """`changed` is only there for the cache, so that a renewed certificate is read again."""
    made = ssl.create_default_context()
    if ca:
        made.load_verify_locations(ca)
    if certificate:
        # With no passphrase at all, OpenSSL would ask for one on the terminal.
        made.load_cert_chain(certificate, key, passphrase)
    return made

"""File names as people write them, rather than as a URL spells them."""

import unicodedata
from urllib.parse import unquote

from pump.errors import printable


def readable(url: str) -> str:
    """A URL with its path decoded. A control character, or a byte that is not UTF-8, is escaped."""
    scheme, separator, rest = url.partition("://")
    server, slash, path = rest.partition("/")
    return printable(scheme + separator + server + slash + unquote(path, errors="backslashreplace"))


def folded(text: str) -> str:
    """The same for every letter case, and for both ways of writing an accent."""
    return text.lower() if text.isascii() else unicodedata.normalize("NFC", text.lower().replace("ς", "σ"))  # noqa: RUF001

"""A URL taken apart, so that it can be compared by prefix and shown without its password."""

import re
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import quote, unquote, urlsplit

DEFAULT_PORTS = {"http": 80, "https": 443, "sftp": 22, "ftp": 21, "ftps": 21, "postgresql": 5432}
DEFAULT_PORTS |= {"amqp": 5672, "amqps": 5671, "mqtt": 1883, "mqtts": 8883, "ws": 80, "wss": 443}
# A name with one of these in it, in any letter case, probably stands for a secret.
SECRET_WORDS = "passw|passphrase|pwd|secret|token|credential|(?:api|access|private)_?key"
_PASSWORD = re.compile(r"(?<=://)([^/:]*):[^/]*@")  # a user's name may be a mail address
# In JSON a slash may be escaped, and so may the quote that ends a URL within a string.
_LOGIN = re.compile(r"""(:\\?/\\?/[^/:?\s"]*):[^/?\s"]*@""")
_MARK = r"(?:\?|\\u003[fF])"
_VALUES = r"""(?:[^\s"'\\]|'(?=[\w&%])|\\(?!"))*"""
_URL = re.compile(rf""":\\?/\\?/{_VALUES}""")
_LINK = re.compile(r"""("(?:retrievePath|retPath|href)"\s*:\s*")((?:[^"\\]|\\.)*)""")
_QUERY = re.compile(rf"{_MARK}.*", re.DOTALL)
# Without a scheme before it, only a name and a value tell a query from a question or a regular expression.
_RELATIVE_QUERY = re.compile(rf"(?<!\(){_MARK}[\w.~%&$\[\]-]+(?:=|\\u003[dD]){_VALUES}")


@dataclass(frozen=True, slots=True)
class Endpoint:
    """A server and a path on it. All parts are unquoted, but for the query."""

    scheme: str
    host: str = ""
    port: int = 0
    path: str = ""
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    query: str = field(default="", repr=False)
    alternates: tuple[tuple[str, int], ...] = ()  # PostgreSQL only: more hosts to try, with their ports

    @classmethod
    def parse(cls, url: str) -> Self:
        """Raise ValueError, which never repeats the URL, if it is not one."""
        try:
            parts = urlsplit(url)
            if parts.scheme == "postgresql":
                (host, port), *alternates = map(_libpq_host, parts.netloc.rpartition("@")[2].split(","))
            else:
                host, alternates = parts.hostname or "", []
                port = parts.port or DEFAULT_PORTS.get(parts.scheme, 0)
        except ValueError:
            raise ValueError(
                "not a valid URL: check the port, and give a password that holds / ? # or @ "
                "as ${NAME} or in a [[remote]]"
            ) from None
        if not parts.scheme or not (
            host or parts.scheme in ("file", "memory") or url.startswith("postgresql://")
        ):
            raise ValueError("not a URL: expected scheme://host/path")
        return cls(
            scheme=parts.scheme,
            host=host,
            port=port,
            path=unquote(parts.path, errors="surrogateescape"),
            user=parts.username and unquote(parts.username),
            password=parts.password and unquote(parts.password),
            query=parts.query,
            alternates=tuple(alternates),
        )

    @property
    def server(self) -> str:
        """The URL up to its path, without the password."""
        user = f"{quote(self.user, safe='')}@" if self.user else ""
        servers = self._address(self.host, self.port)
        for alternate in self.alternates:
            servers += f",{self._address(*alternate)}"
        return f"{self.scheme}://{user}{servers}"

    def _address(self, host: str, port: int) -> str:
        host = f"[{host}]" if ":" in host else host.replace("/", "%2F")
        return host if port in (0, DEFAULT_PORTS.get(self.scheme)) else f"{host}:{port}"

    def __str__(self) -> str:
        return self.server + quote(self.path, errors="surrogateescape")

    def covers(self, other: "Endpoint") -> bool:
        """Whether `other` lies under this prefix: the same server, and whole path segments."""
        if (self.scheme, self.host, self.port) != (other.scheme, other.host, other.port):
            return False
        if self.user and other.user and self.user != other.user:
            return False
        prefix = [part for part in self.path.split("/") if part]
        parts = [part for part in other.path.split("/") if part]
        return not prefix or (parts[: len(prefix)] == prefix and ".." not in parts)


def _libpq_host(address: str) -> tuple[str, int]:
    """One host and port of a PostgreSQL URL. The host may be a socket's directory, or be left to libpq."""
    parts = urlsplit(f"//{address}")
    host = unquote(parts.hostname or "")
    return host, parts.port or (DEFAULT_PORTS["postgresql"] if host else 0)


def redact(url: str) -> str:
    """A quoted URL as it may be shown: no password, and no query, which may be a signature."""
    url = url.partition("?")[0]
    return _PASSWORD.sub(r"\1@", url) if "@" in url else url


def hide_secrets(text: str) -> str:
    """Any text, JSON too, without the passwords and queries of its URLs and relative links."""
    text = _LINK.sub(lambda link: link[1] + _QUERY.sub("", link[2]), text)
    text = _URL.sub(lambda url: _QUERY.sub("", url[0]), _LOGIN.sub(r"\1@", text))
    return _RELATIVE_QUERY.sub("", text)

"""A URL taken apart, so that it can be compared by prefix and shown without its password."""

import re
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import quote, unquote, urlsplit

DEFAULT_PORTS = {"http": 80, "https": 443, "sftp": 22, "ftp": 21, "ftps": 21, "postgresql": 5432}
DEFAULT_PORTS |= {"amqp": 5672, "amqps": 5671, "mqtt": 1883, "mqtts": 8883, "ws": 80, "wss": 443}
_PASSWORD = re.compile(r"(?<=://)([^/:]*):[^/]*@")  # a user's name may be a mail address
_URL = re.compile(r"""://([^/\s"]*@)?[^\s"']*""")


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

    @classmethod
    def parse(cls, url: str) -> Self:
        """Raise ValueError, which never repeats the URL, if it is not one."""
        try:
            parts = urlsplit(url)
            port = parts.port or DEFAULT_PORTS.get(parts.scheme, 0)
        except ValueError:
            raise ValueError(
                "not a valid URL: check the port, and give a password that holds / ? # or @ "
                "as ${NAME} or in a [[remote]]"
            ) from None
        if not parts.scheme or not (parts.hostname or parts.scheme in ("file", "memory")):
            raise ValueError("not a URL: expected scheme://host/path")
        return cls(
            scheme=parts.scheme,
            host=parts.hostname or "",
            port=port,
            path=unquote(parts.path, errors="surrogateescape"),
            user=parts.username and unquote(parts.username),
            password=parts.password and unquote(parts.password),
            query=parts.query,
        )

    @property
    def server(self) -> str:
        """The URL up to its path, without the password."""
        user = f"{quote(self.user, safe='')}@" if self.user else ""
        host = f"[{self.host}]" if ":" in self.host else self.host
        port = "" if self.port == DEFAULT_PORTS.get(self.scheme, 0) else f":{self.port}"
        return f"{self.scheme}://{user}{host}{port}"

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


def redact(url: str) -> str:
    """A quoted URL as it may be shown: no password, and no query, which may be a signature."""
    url = url.partition("?")[0]
    return _PASSWORD.sub(r"\1@", url) if "@" in url else url


def hide_secrets(text: str) -> str:
    """Any text, with each URL in it redacted."""
    return _URL.sub(lambda url: redact(url[0]), text)

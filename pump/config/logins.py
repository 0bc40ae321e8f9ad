"""The parts of a [[remote]]'s login that have rules of their own: headers, OAuth, and secrets in files."""

import netrc
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Self

from pydantic import AfterValidator, SecretStr, model_validator

from pump.config.endpoint import Endpoint
from pump.config.types import AS_TEXT, Model, url_of
from pump.errors import UnavailableError

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_OWN_HEADERS = ("Host", "Range", "If-Range", "Content-Length", "Transfer-Encoding", "Accept-Encoding")
# Spelt as pump spells them, so that a remote's value replaces pump's instead of going beside it.
_REPLACED_HEADERS = ("Authorization", "User-Agent", "Accept", "Cookie")


def _headers(table: dict[str, SecretStr]) -> dict[str, SecretStr]:
    headers = {}
    for name, secret in table.items():
        if not _HEADER_NAME.fullmatch(name):  # it may be a whole line, with the secret
            raise ValueError('a header\'s name holds a space or a sign such as ":": write { name = "value" }')
        if name.title() in _OWN_HEADERS:
            raise ValueError(f'the header "{name}" is set by pump')
        value = secret.get_secret_value().strip()
        if not (value and value.isascii() and value.isprintable()):
            raise ValueError(f'the value of the header "{name}" must be one line of ASCII text')
        headers[name.title() if name.title() in _REPLACED_HEADERS else name] = SecretStr(value)
    return headers


Headers = Annotated[dict[str, SecretStr], AfterValidator(_headers)]


class OAuth(Model):
    """An OAuth 2 login: by the password grant if it has a `user`, and else by client credentials."""

    url: Annotated[Endpoint, url_of("http", "https"), AS_TEXT]
    """The token endpoint. It is reached with the remote's `ca`, `certificate`, `proxy` and `timeout`."""
    client_id: str
    """The client's id, which some providers call the consumer key."""
    client_secret: SecretStr | None = None
    """The client's secret. It is sent by HTTP Basic authentication."""
    user: str | None = None
    """The account's name, for the password grant."""
    password: SecretStr | None = None
    """The account's password."""
    scope: str | None = None
    """The scopes to ask for, with spaces between them."""

    if TYPE_CHECKING:  # a URL may be text, which the field's own type would forbid

        def __init__(self, **keys: object) -> None: ...

    @model_validator(mode="after")
    def _is_a_whole_grant(self) -> Self:
        if (self.user is None) != (self.password is None):
            raise ValueError('the password grant needs both "user" and "password"')
        if self.user is None and self.client_secret is None:
            raise ValueError('give "client_secret", or else "user" and "password"')
        return self


def read_secret(file: Path, key: str) -> str:
    """Read the file that a remote's `key` names, without its line end."""
    try:
        return file.read_text("utf-8-sig").rstrip("\r\n")
    except OSError as error:
        raise UnavailableError(f"cannot read the {key} {file}: {error.strerror}") from None
    except UnicodeError:
        raise UnavailableError(f"the {key} {file} is not UTF-8 text") from None


def netrc_logins() -> dict[str, tuple[str, str]]:
    """The user and password of each host in the netrc file. Its `default` entry belongs to no host."""
    file = os.environ.get("NETRC") or os.path.expanduser("~/.netrc")
    if not os.path.exists(file):
        return {}
    try:
        hosts = netrc.netrc(file).hosts
    except OSError as error:
        raise UnavailableError(f"cannot read {file}: {error.strerror}") from None
    except (netrc.NetrcParseError, UnicodeError):  # its message may quote a password
        raise UnavailableError(
            f'{file} is not a netrc file: each entry reads "machine HOST login USER password PASSWORD"'
        ) from None
    return {
        host.lower(): (user, password)
        for host, (user, _, password) in hosts.items()
        if host != "default" and password
    }


def netrc_login(host: str, user: str | None) -> tuple[str, str] | None:
    """A host's login from the netrc file, unless it is another user's than the one that is wanted."""
    login = netrc_logins().get(host)
    return login if login and user in (None, login[0]) else None

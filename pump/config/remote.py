"""Credentials and limits for the servers that pump talks to."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field, SecretStr

from pump import registry
from pump.config.endpoint import Endpoint
from pump.config.types import (
    AS_TEXT,
    LocalPath,
    Model,
    Period,
    Size,
    scheme_in,
    url_of,
)
from pump.errors import UnavailableError


class Remote(Model):
    """Credentials and limits for an origin, broker or destination. The longest matching prefix counts."""

    url: Annotated[
        Endpoint, url_of(registry.TRANSFERS, registry.BROKERS, registry.DESTINATIONS, "postgresql"), AS_TEXT
    ]
    """The URL prefix that this applies to, with the user name if there is one."""
    password: SecretStr | None = None
    """The password, as it is: nothing in it needs quoting."""
    password_file: LocalPath | None = None
    """A file that holds the password. It is read again at each login."""
    token: SecretStr | None = None
    """A bearer token for HTTP(S)."""
    key: LocalPath | None = None
    """A private key: for SFTP, or the one that belongs to `certificate`."""
    passphrase: SecretStr | None = None
    """Unlocks `key`."""
    known_hosts: LocalPath | None = None
    """The SSH host keys to trust. Default: `~/.ssh/known_hosts`."""
    ca: LocalPath | None = None
    """A private certificate authority to trust for TLS, as a PEM file. PostgreSQL is then verified."""
    certificate: LocalPath | None = None
    """A TLS client certificate, as a PEM file."""
    proxy: Annotated[Endpoint, url_of("http", "https"), AS_TEXT] | None = None
    """A proxy for HTTP(S). Default: `https_proxy`, `http_proxy` and `no_proxy` in the environment."""
    connections: int = Field(16, ge=1, le=1000)
    """How many transfers may run at once."""
    timeout: Period = 30
    """How long the server may take to connect, to answer, or to send the next bytes."""
    bandwidth: Annotated[Size, Field(gt=0)] | None = None
    """Bytes a second, over all transfers."""
    rate: float | None = Field(None, gt=0)
    """Requests a second."""

    if TYPE_CHECKING:  # a table may be a dict, and a duration text, which the fields' own types would forbid

        def __init__(self, **keys: object) -> None: ...

    def login(self, endpoint: Endpoint) -> tuple[str | None, str | None]:
        """The user and password for a URL under this prefix. What the URL itself holds comes first."""
        password = endpoint.password or self.url.password
        if password is None and self.password is not None:
            password = self.password.get_secret_value()
        if password is None and self.password_file is not None:
            password = _read_password(self.password_file)
        return endpoint.user or self.url.user, password


class S3Remote(Remote):
    """The keys that a [[remote]] has besides, if its URL starts with `s3://`."""

    access_key: str | None = None
    """The access key's id. Without it, requests are not signed."""
    secret_key: SecretStr | None = None
    """The secret key."""
    endpoint: Annotated[Endpoint, url_of("http", "https"), AS_TEXT] | None = None
    """The server, unless it is Amazon's."""
    region: str = "us-east-1"
    """The bucket's region."""


def remote_model(table: Any) -> type[Remote]:
    """Choose the model of a [[remote]], by its URL's scheme."""
    adapter = registry.of_scheme(scheme) if (scheme := scheme_in(table)) != "postgresql" else None
    return (adapter.remote if adapter else None) or Remote


def _read_password(file: Path) -> str:
    try:
        return file.read_text("utf-8-sig").rstrip("\r\n")
    except OSError as error:
        raise UnavailableError(f"cannot read the password_file {file}: {error.strerror}") from None
    except UnicodeError:
        raise UnavailableError(f"the password_file {file} is not UTF-8 text") from None


class Remotes:
    """Finds the [[remote]] that a URL belongs to."""

    def __init__(self, remotes: Iterable[Remote] = ()) -> None:
        self._by_server: dict[tuple[str, str, int], list[Remote]] = {}
        for remote in sorted(remotes, key=_specificity, reverse=True):
            url = remote.url
            self._by_server.setdefault((url.scheme, url.host, url.port), []).append(remote)

    def on_server(self, endpoint: Endpoint) -> Sequence[Remote]:
        """The remotes of a URL's server, whatever their path and user; the most specific comes first."""
        return self._by_server.get((endpoint.scheme, endpoint.host, endpoint.port), ())

    def declared(self, endpoint: Endpoint) -> Remote | None:
        for remote in self.on_server(endpoint):
            if remote.url.covers(endpoint):
                return remote
        return None

    def find(self, endpoint: Endpoint) -> Remote:
        """The declared remote, or else one with the default limits and no credentials."""
        table = {"url": Endpoint(endpoint.scheme, endpoint.host, endpoint.port)}
        return self.declared(endpoint) or remote_model(table).model_validate(table)


def _specificity(remote: Remote) -> tuple[int, bool]:
    return len(remote.url.path.strip("/")), bool(remote.url.user)

"""Credentials and limits for the servers that pump talks to."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import AfterValidator, Field, PrivateAttr, SecretStr, model_validator

from pump import registry
from pump.config.endpoint import Endpoint
from pump.config.logins import Headers, OAuth, netrc_login, read_secret
from pump.config.ssh_algorithms import known_algorithms
from pump.config.types import (
    AS_TEXT,
    ONE_OR_MORE,
    LocalPath,
    Model,
    Period,
    Size,
    scheme_in,
    url_of,
)

_WITHOUT_ADAPTER = ("postgresql", "ssh", "smtp", "smtps")
_HTTP_KEYS = ("headers", "token_file", "oauth", "download_link")
_NETRC_SCHEMES = ("http", "https", "ftp", "ftps")


class Remote(Model):
    """Credentials and limits for an origin, broker or destination. The longest matching prefix counts."""

    url: Annotated[
        Endpoint,
        url_of(registry.TRANSFERS, registry.BROKERS, registry.DESTINATIONS, *_WITHOUT_ADAPTER),
        AS_TEXT,
    ]
    """The URL prefix that this applies to, with the user name if there is one."""
    password: SecretStr | None = None
    """The password, as it is: nothing in it needs quoting."""
    password_file: LocalPath | None = None
    """A file that holds the password. It is read again at each login."""
    token: SecretStr | None = None
    """A bearer token for HTTP(S)."""
    token_file: LocalPath | None = None
    """A file that holds the bearer token. It is read again when it changes, or the token is refused."""
    oauth: OAuth | None = None
    """Where and how to get bearer tokens that expire. They are renewed as needed."""
    headers: Headers = Field(default_factory=dict)
    """HTTP headers, such as an API key. They are secrets, and go to this remote alone."""
    netrc: bool = True
    """With no other login, HTTP(S) and FTP(S) use this host's entry in `$NETRC` or `~/.netrc`."""
    download_link: str | None = Field(None, pattern=r"^[^.]+(\.[^.]+)*$")
    """A file's URL answers with JSON, and this field, such as `"data.url"`, says where to download it."""
    key: LocalPath | None = None
    """A private key: for SFTP, or the one that belongs to `certificate`."""
    passphrase: SecretStr | None = None
    """Unlocks `key`."""
    known_hosts: LocalPath | None = None
    """The SSH host keys to trust. Default: `~/.ssh/known_hosts`."""
    ssh_algorithms: Annotated[tuple[str, ...], ONE_OR_MORE, AfterValidator(known_algorithms)] = ()
    """Old SSH algorithms to allow besides the usual ones, such as `"aes128-cbc"` or `"ssh-dss"`."""
    ca: LocalPath | None = None
    """A private certificate authority to trust for TLS, as a PEM file. PostgreSQL is then verified."""
    certificate: LocalPath | None = None
    """A TLS client certificate, as a PEM file."""
    proxy: Annotated[Endpoint, url_of("http", "https"), AS_TEXT] | None = None
    """A proxy for HTTP(S) and WebSocket. Default: the variables `https_proxy`, `http_proxy`, `no_proxy`."""
    connections: int | None = Field(None, ge=1, le=1000)
    """The most requests at once. Below it, pump finds the best number. Default: 64, or 16 for FTP."""
    timeout: Period = 30
    """How long the server may take to connect, to answer, or to send the next bytes."""
    bandwidth: Annotated[Size, Field(gt=0)] | None = None
    """Bytes a second, over all transfers."""
    rate: float | None = Field(None, gt=0)
    """Requests a second, of every kind. Default: the provider's published limit, if pump knows one."""

    _declared: bool = PrivateAttr(False)

    if TYPE_CHECKING:  # a table may be a dict, and a duration text, which the fields' own types would forbid

        def __init__(self, **keys: object) -> None: ...

    @model_validator(mode="after")
    def _has_one_login(self) -> Self:
        if self.url.scheme not in ("http", "https"):
            for key in filter(lambda key: getattr(self, key), _HTTP_KEYS):
                raise ValueError(f'"{key}" is only for http:// and https:// remotes')
        if len(tokens := self._token_keys()) > 1:
            raise ValueError(f"{' and '.join(tokens)} would each set the Authorization header: keep one")
        return self

    def _token_keys(self) -> list[str]:
        keys = [f'"{key}"' for key in ("token", "token_file", "oauth") if getattr(self, key)]
        return keys + ['"headers"'] * ("authorization" in map(str.lower, self.headers))

    @property
    def is_declared(self) -> bool:
        """Whether it was found among the settings' remotes. If not, it stands for a server that has none."""
        return self._declared

    def login(self, endpoint: Endpoint) -> tuple[str | None, str | None]:
        """The user and password for a URL under this prefix. What the URL itself holds comes first."""
        password = endpoint.password or self.url.password
        if password is None and self.password is not None:
            password = self.password.get_secret_value()
        if password is None and self.password_file is not None:
            password = read_secret(self.password_file, "password_file")
        user = endpoint.user or self.url.user
        if password is None and self._uses_netrc:
            return netrc_login(self.url.host, user) or (user, None)
        return user, password

    @property
    def _uses_netrc(self) -> bool:
        has_login = self.headers or self._token_keys()
        return self.netrc and self._declared and self.url.scheme in _NETRC_SCHEMES and not has_login


class S3Remote(Remote):
    """The keys that a [[remote]] has besides, if its URL starts with `s3://` or `sqs://`."""

    access_key: str | None = None
    """The access key's id. Without it, requests are not signed."""
    secret_key: SecretStr | None = None
    """The secret key."""
    session_token: SecretStr | None = None
    """The token that goes with a temporary key."""
    aws_credentials: bool | str = False
    """Instead of keys, use AWS's usual credentials: variables, files or a role. A text names a profile."""
    endpoint: Annotated[Endpoint, url_of("http", "https"), AS_TEXT] | None = None
    """The server, unless it is Amazon's."""
    region: str = "us-east-1"
    """The bucket's region. A queue's is in its URL."""


def remote_model(table: Any) -> type[Remote]:
    """Choose the model of a [[remote]], by its URL's scheme."""
    adapter = registry.of_scheme(scheme) if (scheme := scheme_in(table)) not in _WITHOUT_ADAPTER else None
    return (adapter.remote if adapter else None) or Remote


class Remotes:
    """Finds the [[remote]] that a URL belongs to."""

    def __init__(self, remotes: Iterable[Remote] = ()) -> None:
        self._by_server: dict[tuple[str, str, int], list[Remote]] = {}
        for remote in sorted((each.model_copy() for each in remotes), key=_specificity, reverse=True):
            remote._declared, url = True, remote.url
            self._by_server.setdefault((url.scheme, url.host, url.port), []).append(remote)
        self.have_download_links = any(r.download_link for each in self._by_server.values() for r in each)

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

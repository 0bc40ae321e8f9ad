"""URLs without their secrets, and where pump is to find those instead."""

import re
from collections.abc import Collection
from typing import NamedTuple, Self

from pump import registry
from pump.importer.lines import VARIABLE, ConfigLine, read_lines
from pump.importer.reader import Sr3Config, from_environment
from pump.importer.writer import Table

_URL = re.compile(r"(\w+)://(?:([^/:@]*)(?::(.*))?@)?([^/?#@]*)([^?#]*)(.*)")
_PUBLIC = ("anonymous", "everyone")  # each is its own password


class Url(NamedTuple):
    """A URL in which any part may still be a ${VARIABLE}."""

    scheme: str
    user: str
    password: str
    host: str
    path: str
    query: str

    @classmethod
    def parse(cls, text: str) -> Self | None:
        found = _URL.fullmatch(text)
        return cls(found[1].lower(), *found.groups("")[1:]) if found else None

    @property
    def server(self) -> str:
        return f"{self.scheme}://{self.user}{'@' if self.user else ''}{self.host}"

    def __str__(self) -> str:
        return self.server + self.path


def url_of(line: ConfigLine, schemes: Collection[str]) -> Url:
    text = line.word()
    if unset := VARIABLE.match(text):
        raise line.error(f"set the environment variable {unset[1]}, and import again")
    url = Url.parse(re.sub(r"^file:/*", "file:///", text))
    if not url or url.scheme not in schemes or not (url.host or url.scheme == "file"):
        raise line.error(f"expected a URL that starts with one of {', '.join(f'{s}://' for s in schemes)}")
    if url.query:
        line.note("the URL's query is left out: pump lists and serves plain directories")
    return url


class Logins:
    """The credentials that imported configurations need.

    A broker's password comes from the environment. A file server's comes from a file, read when needed.
    """

    def __init__(self, config: Sr3Config) -> None:
        self._variables: dict[str, str] = {}
        self._remotes: dict[str, Table] = {}
        self._known: list[Url] = []
        file = config.home / "credentials.conf"
        for place, (text, *words) in read_lines(file) if file.is_file() else ():
            line = ConfigLine(place, "credentials", [text], used=True)
            config.lines.append(line)
            if not (url := Url.parse(text)):
                line.note("this line is no URL, and is left out")
            elif url.scheme in registry.BROKERS.built_in:
                self._known.append(url)
            elif url.scheme in registry.TRANSFERS.built_in:
                self._add_options(line, self._remote(line, url), " ".join(words))
            else:
                line.note(f"pump has no {url.scheme}:// transfers")

    @property
    def remotes(self) -> list[Table]:
        return [remote for remote in self._remotes.values() if len(remote) > 1 or "@" in remote["url"]]

    def login(self, line: ConfigLine) -> Url:
        """A broker's URL, with the user that sr3 would log in as."""
        url = url_of(line, registry.BROKERS.built_in)
        if url.user:
            return url
        if url.scheme.startswith("amqp"):
            return url._replace(user="anonymous")
        same = (each for each in self._known if each.host == from_environment(url.host))
        return url._replace(user=next((each.user for each in same if each.scheme == url.scheme), ""))

    def broker(self, line: ConfigLine) -> str:
        url = self.login(line)
        if not url.user:
            return str(url)
        if url.user in _PUBLIC and url.password in ("", url.user):
            password = url.user
        elif VARIABLE.fullmatch(url.password):
            password = url.password
        else:
            number = f"_{len(self._variables) + 1}" if self._variables else ""
            name = self._variables.setdefault(url.server, f"BROKER_PASSWORD{number}")
            line.note(f"put the password for {url.server} in the environment variable {name}")
            password = f"${{{name}}}"
        return f"{url.scheme}://{url.user}:{password}@{url.host}{url.path}"

    def server(self, line: ConfigLine) -> Url:
        """A place to poll or send to."""
        url = url_of(line, registry.TRANSFERS.built_in)
        if url.password:
            self._remote(line, url)
        return url

    def _remote(self, line: ConfigLine, url: Url) -> Table:
        remote = self._remotes.setdefault(url.server, {"url": url.server})
        if url.scheme == "s3" and url.password:
            remote["url"] = f"s3://{url.host}"
            line.note(f"set `access_key` and `secret_key` in a [[remote]] for s3://{url.host}")
        elif VARIABLE.fullmatch(url.password) or (url.user in _PUBLIC and url.password == url.user):
            remote["password"] = url.password
        elif url.password:
            name = remote["password_file"] = re.sub(r"[^\w.@]+", "-", url.server) + ".password"
            line.note(f"if this flow uses {url.server}, put its password in {name}, beside the settings")
        return remote

    def _add_options(self, line: ConfigLine, remote: Table, options: str) -> None:
        for option in filter(None, map(str.strip, options.split(","))):
            name, _, value = map(str.strip, option.partition("="))
            if name in ("ssh_keyfile", "s3_endpoint"):
                remote["key" if name == "ssh_keyfile" else "endpoint"] = re.sub(r"\$(\w+)", r"${\1}", value)
            elif name in ("bearer_token", "bt"):
                line.note(f"set `token` in a [[remote]] for {remote['url']}")
            elif name in ("tls", "prot_p", "implicit_ftps"):
                line.note("pump uses TLS for FTP only where the URL starts with ftps://")
            elif name not in ("passive", "binary"):
                line.note("one of this line's options has no equivalent: see the settings of [[remote]]")

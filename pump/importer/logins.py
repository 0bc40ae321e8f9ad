"""URLs without their secrets, and where pump is to find those instead."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple, Self
from urllib.parse import unquote

from pump import registry
from pump.importer.lines import VARIABLE, ConfigLine, read_lines
from pump.importer.notes import notes_of
from pump.importer.reader import from_environment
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


def _file_name(server: str, suffix: str) -> str:
    return re.sub(r"[^\w.@]+", "-", server) + f".{suffix}"


class Logins:
    """The credentials that imported configurations need.

    A file server's password comes from a file, which is read when needed. So does a broker's with
    `broker_files`, and otherwise from the environment.
    """

    def __init__(self, *, broker_files: bool = False) -> None:
        self.passwords: dict[str, str] = {}  # what belongs in each password file, as far as it is known
        self._broker_files = broker_files
        self._homes: set[Path] = set()
        self._lines: list[ConfigLine] = []
        self._variables: dict[str, str] = {}
        self._remotes: dict[str, Table] = {}
        self._known: list[Url] = []

    def read(self, home: Path) -> None:
        """Take in a tree's credentials.conf, once."""
        if home in self._homes or not (file := home / "credentials.conf").is_file():
            return
        lines = list(read_lines(file))
        self._homes.add(home)
        for place, (text, *words) in lines:
            line = ConfigLine(place, "credentials", [text], used=True)
            self._lines.append(line)
            if not (url := Url.parse(text)):
                line.note("this line is no URL, and is left out")
            elif url.scheme in registry.BROKERS.built_in:
                self._known.append(url)
            elif url.scheme in registry.TRANSFERS.built_in:
                self._add_options(line, url, " ".join(words))
            else:
                line.note(f"pump has no {url.scheme}:// transfers")

    def notes(self, written: Collection[str] = ()) -> list[str]:
        """Say what is left to do, if these of the password files are written already."""
        files = (
            (what, remote["url"], remote.get(f"{what}_file"))
            for remote in self.remotes
            for what in ("password", "token")
        )
        return [note for line in self._lines for note in notes_of(line)] + [
            f"if a flow uses {url}, put its {what} in {file}, beside the settings"
            for what, url, file in files
            if file and file not in written
        ]

    @property
    def remotes(self) -> list[Table]:
        return [remote for remote in self._remotes.values() if len(remote) > 1 or "@" in remote["url"]]

    def login(self, line: ConfigLine) -> Url:
        """A broker's URL, with the user that sr3 would log in as."""
        url = url_of(line, registry.BROKERS.built_in)
        if line.version == 2 and url.path.strip("/"):  # there, the slash is part of the virtual host's name
            url = url._replace(path=f"/%2F{url.path[1:]}")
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
        elif self._broker_files and "${" not in from_environment(url.server):  # or no flow could start
            filled = Url(*map(from_environment, url))
            self._password_file(filled._replace(password=url.password or self._known_password(filled)))
            return str(url)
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
            self._password_file(url)
        return remote

    def _known_password(self, url: Url) -> str:
        return next((each.password for each in self._known if each.server == url.server), "")

    def _password_file(self, url: Url) -> None:
        name = _file_name(url.server, "password")
        self._remotes.setdefault(url.server, {"url": url.server})["password_file"] = name
        if url.password:
            self.passwords[name] = unquote(url.password)

    def _add_options(self, line: ConfigLine, url: Url, options: str) -> None:
        remote = self._remote(line, url)
        for option in filter(None, map(str.strip, options.split(","))):
            name, _, value = map(str.strip, option.partition("="))
            if name in ("ssh_keyfile", "s3_endpoint"):
                remote["key" if name == "ssh_keyfile" else "endpoint"] = re.sub(r"\$(\w+)", r"${\1}", value)
            elif name in ("bearer_token", "bt"):
                prefix = str(url).rstrip("/")  # a server may want another token for each path
                file = _file_name(prefix, "token")
                self._remotes.setdefault(prefix, {"url": prefix})["token_file"] = file
                self.passwords[file] = value
            elif name == "s3_session_token":
                line.note(f"set `session_token` in the [[remote]] for {remote['url']}")
            elif name in ("tls", "prot_p", "implicit_ftps"):
                line.note("pump uses TLS for FTP only where the URL starts with ftps://")
            elif name not in ("passive", "binary", "ssl", "s3_anonymous", "sftp_compat_mode"):
                line.note("one of this line's options has no equivalent: see the settings of [[remote]]")

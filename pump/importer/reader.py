"""Reading a configuration in sr3's order, in which some lines freeze the options written above them."""

import os
import re
import socket
from dataclasses import dataclass, field
from pathlib import Path

from pump.config.endpoint import redact
from pump.importer.lines import VARIABLE, ConfigLine, read_lines
from pump.importer.options import COMPONENTS, canonical

_MOST_LINES = 100_000
# What these hold must be known now. In other options, pump reads the environment when it starts.
_URLS = ("broker", "post_broker", "pollUrl", "sendTo", "post_baseUrl")
_EXPANDED_NOW = re.compile(
    r"include|strip|mirror|download|discard|expire|batch|instances|sleep|.*(Max|Min|_ttl)"
)


class Options(dict[str, ConfigLine]):
    """The lines in force at some point."""

    def text(self, option: str, default: str = "") -> str:
        text = self[option].text() if option in self else default
        return "" if text.lower() in ("none", "off", "false") else text

    def flag(self, option: str, default: bool = False) -> bool:
        return self[option].flag() if option in self else default

    def count(self, option: str) -> int:
        return self[option].count() if option in self else 0

    def duration(self, option: str) -> str | None:
        return self[option].duration() if option in self else None


@dataclass
class Sr3Config:
    """A configuration, with everything that it includes."""

    file: Path
    component: str
    home: Path  # sr3's configuration directory
    lines: list[ConfigLine] = field(default_factory=list)
    options: Options = field(default_factory=Options)
    masks: list[tuple[ConfigLine, Options]] = field(default_factory=list)
    bindings: list[tuple[ConfigLine, Options]] = field(default_factory=list)
    outputs: list[Options] = field(default_factory=list)
    declared: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def expand(self, text: str, options: Options) -> str:
        """Fill in sr3's own variables: what `declare env` set, and the options so far."""

        def value(found: re.Match[str]) -> str:
            name, line = found[1], options.get(canonical(found[1]))
            if line and line.words and line.option == name.lower():
                line.used = True
                return redact(" ".join(line.words))
            if name == "HOSTNAME":
                return socket.getfqdn().removesuffix(".")
            if name in ("BROKER_USER", "POST_BROKER_USER"):
                broker = options.text(name.removesuffix("_USER").lower())
                return user[1] if (user := re.search(r"://([^:@/]+).*@", broker)) else "anonymous"
            own = {"PROGRAM": self.component, "COMPONENT": self.component, "CONFIG": self.file.stem}
            return (self.declared | own | {"INSTANCE": "01"}).get(name, found[0])

        return VARIABLE.sub(value, text)


def from_environment(text: str) -> str:
    return VARIABLE.sub(lambda found: os.environ.get(found[1], found[0]), text)


def read(file: Path, component: str | None) -> Sr3Config:
    """sr3 tells the component by the file's directory."""
    folder = Path(os.path.abspath(file)).parent
    if folder.name in COMPONENTS:
        return _read(file, component or folder.name, folder.parent)
    beside = any((folder / name).is_file() for name in ("default.conf", "credentials.conf"))
    home = folder if beside else Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "sr3")
    if component:
        return _read(file, component, home)
    options = _read(file, "flow", home).options
    signs = {"pollUrl": "poll", "sendTo": "sender", "path": "watch"}
    config = _read(file, next((signs[option] for option in signs if option in options), "subscribe"), home)
    config.note(f"taken for a {config.component} configuration; if it is not, give --component")
    return config


def _read(file: Path, component: str, home: Path) -> Sr3Config:
    config = Sr3Config(file, component, home)
    for shared in home / "admin.conf", home / "default.conf":
        if shared.is_file() and shared.resolve() != file.resolve():
            _read_file(config, shared, ())
    for option, value in COMPONENTS[component].items():
        config.options[option] = ConfigLine(str(file), option, [value])
    _read_file(config, file, ())
    if "post_broker" in config.options:
        config.outputs.append(config.options)
    return config


def _read_file(config: Sr3Config, file: Path, including: tuple[Path, ...]) -> None:
    for place, (name, *words) in read_lines(file):
        line = ConfigLine(place, _option(name, config.component), words)
        config.lines.append(line)
        if len(config.lines) > _MOST_LINES:
            raise line.error(f"with its includes, a configuration is limited to {_MOST_LINES:,} lines")
        if line.option not in ("queueName", "queueShare"):  # these are filled in when a queue is named
            line.words = [_expand(config, line, word) for word in words]
        if line.option == "include":
            chain = (*including, file.resolve())
            _read_file(config, _find_include(config, line, chain), chain)
        else:
            _apply(config, line)


def _option(name: str, component: str) -> str:
    option = canonical(name)
    if component == "poll":
        return {"destination": "pollUrl", "broker": "post_broker"}.get(option, option)
    return "sendTo" if option == "destination" else option


def _expand(config: Sr3Config, line: ConfigLine, word: str) -> str:
    word = config.expand(word, config.options)
    whole_url = line.option in _URLS and word.startswith("${")
    return from_environment(word) if whole_url or _EXPANDED_NOW.fullmatch(line.option) else word


def _find_include(config: Sr3Config, line: ConfigLine, chain: tuple[Path, ...]) -> Path:
    name = os.path.expanduser(line.word())
    for folder in config.file.parent, chain[-1].parent, config.home:
        if os.path.isfile(file := folder / name):
            if file.resolve() in chain or len(chain) > 20:
                raise line.error(f"{name} includes itself, or is nested more than 20 deep")
            return file
    raise line.error(f"there is no file {name} beside this one or in {config.home}")


def _apply(config: Sr3Config, line: ConfigLine) -> None:
    options = config.options
    if line.option in ("accept", "reject"):
        config.masks.append((line, Options(options)))
    elif line.option in ("subtopic", "topic"):
        config.bindings.append((line, Options(options)))
    elif line.option == "declare" and line.words[:1] in (["env"], ["envvar"], ["var"], ["value"]):
        name, equals, value = "".join(line.words[1:2]).partition("=")
        if not equals:
            raise line.error("expected declare env NAME=value")
        config.declared[name], line.used = value, True
    elif line.option == "inflight" and line.words and line.words[0][:1].isdigit():
        options["fileAgeMin"] = line
    elif line.option == "notify_only":
        options["download"] = ConfigLine(line.place, "download", ["off" if line.flag() else "on"])
    else:
        if line.option == "post_broker" and "post_broker" in options:
            config.outputs.append(Options(options))
        options[line.option] = line

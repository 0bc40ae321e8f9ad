"""Reading a configuration in sr3's order, in which some lines freeze the options written above them."""

import glob
import os
import re
import socket
from dataclasses import dataclass, field
from pathlib import Path

from pump.config.endpoint import redact
from pump.errors import SettingsError
from pump.importer.lines import VARIABLE, ConfigLine, read_lines
from pump.importer.options import COMPONENTS, FOLDERS, canonical
from pump.importer.versions import TREES, V2_COMPONENTS, V2_DEFAULTS, detect

SHARED_FILES = ("admin.conf", "default.conf", "credentials.conf")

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
    home: Path  # the top of the configuration tree
    version: int
    role: str  # the component, or for a `flow` the one whose work it does
    lines: list[ConfigLine] = field(default_factory=list)
    options: Options = field(default_factory=Options)
    masks: list[tuple[ConfigLine, Options]] = field(default_factory=list)
    bindings: list[tuple[ConfigLine, Options]] = field(default_factory=list)
    outputs: list[Options] = field(default_factory=list)
    declared: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    missing: list[ConfigLine] = field(default_factory=list)  # callbacks and plugins that pump does not run
    needs: list[str] = field(default_factory=list)  # what else must be there before pump can start

    @property
    def state_folders(self) -> list[Path]:
        """Where Sarracenia keeps this configuration's state. With `statehost`, it is one level down."""
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        if self.home.parent.name == ".config" and self.home.parent.parent != Path.home():
            cache = self.home.parent.with_name(".cache")  # another user's configuration
        folder = Path(os.path.abspath(self.file)).parent.name
        below = f"{folder if folder in FOLDERS else self.component}/{glob.escape(self.file.stem)}"
        return [found for host in ("", "*/") for found in cache.glob(f"{TREES[self.version]}/{host}{below}")]

    @property
    def is_disabled(self) -> bool:
        return any((folder / "disabled").exists() for folder in self.state_folders)

    def required(self, option: str) -> ConfigLine:
        if option not in self.options:
            raise SettingsError(f"{self.file}: a {self.component} configuration needs {option}")
        return self.options[option]

    def lines_of(self, option: str) -> list[ConfigLine]:
        return [line for line in self.lines if line.option == option]

    def lacks(self, line: ConfigLine, note: str) -> None:
        """Record a callback or plugin that the flow has to do without."""
        line.note(note)
        self.missing.append(line)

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
            program = f"sr_{self.component}" if self.version == 2 else self.component
            own = {"PROGRAM": program, "COMPONENT": self.component, "CONFIG": self.file.stem}
            return (self.declared | own | {"INSTANCE": "01"}).get(name, found[0])

        return VARIABLE.sub(value, text)


def from_environment(text: str) -> str:
    return VARIABLE.sub(lambda found: os.environ.get(found[1], found[0]), text)


def read(file: Path, component: str | None = None, version: int | None = None) -> Sr3Config:
    """Read a configuration. Unless they are given, its place tells its component and its version."""
    folder = Path(os.path.abspath(file)).parent
    # Version 2's tree has the name of a component, and components' directories of its own.
    is_top = any((folder / name).exists() for name in (*SHARED_FILES[1:], "subscribe"))
    in_tree = folder.name in FOLDERS and not (folder.name == TREES[2] and is_top)
    home = folder.parent if in_tree else folder if is_top else None
    version, doubt = (version, "") if version else detect(file, home)
    home = home or Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", TREES[version])
    component = component or (FOLDERS[folder.name] if in_tree else None)
    if component == "report":
        raise SettingsError(f"{file}: pump neither sends nor reads reports: use `pump status` or /metrics")
    if doubt and in_tree and home.name == TREES[3] and Sr3Config(file, "", home, 3, role="").state_folders:
        version, doubt = 3, ""  # sr3 has run it, whatever it has kept from version 2
    config = _read(file, component or "flow", home, version)
    if component is None or component == "flow":
        role = _role(config)
        if component is None:
            config = _read(file, role, home, version)
            config.note(f"taken for a {role} configuration; if it is not, give --component")
        config.role = role
    config.notes[:0] = [doubt] if doubt else []
    return config


def _role(config: Sr3Config) -> str:
    """Tell by its options what a configuration does."""
    if (named := config.options.text("flowMain").lower()) in COMPONENTS.keys() - {"flow"}:
        return named
    signs = {"pollUrl": "poll", "sendTo": "sender", "path": "watch"}
    if config.version == 2 and "broker" not in config.options and "sendTo" in config.options:
        return "poll"  # whose server is a `destination` too
    return next((signs[option] for option in signs if option in config.options), "subscribe")


def _read(file: Path, component: str, home: Path, version: int) -> Sr3Config:
    config = Sr3Config(file, component, home, version, role=component)
    if version == 2:
        _set_defaults(config, V2_DEFAULTS)
    for name in ("default.conf", "admin.conf", f"{component}.conf") if version == 2 else SHARED_FILES[:2]:
        if (shared := home / name).is_file() and shared.resolve() != file.resolve():
            _read_file(config, shared, ())
    _set_defaults(config, V2_COMPONENTS.get(component, {}) if version == 2 else COMPONENTS[component])
    _read_file(config, file, ())
    if version == 2:
        _infer_brokers(config)
    if "post_broker" in config.options:
        config.outputs.append(config.options)
    return config


def _set_defaults(config: Sr3Config, defaults: dict[str, str]) -> None:
    for option, value in defaults.items():
        config.options[option] = ConfigLine(str(config.file), option, [value], version=config.version)


def _infer_brokers(config: Sr3Config) -> None:
    """Version 2 falls back on the `feeder`, or on a component's other broker."""
    fallbacks: dict[str, dict[str, tuple[str, ...]]] = {
        "sarra": {"post_broker": ("feeder", "broker")},
        "shovel": {"post_broker": ("feeder",)},
        "sender": {"broker": ("feeder",)},
        "winnow": {"broker": ("feeder",), "post_broker": ("broker",)},
        **{component: {"post_broker": ("broker",)} for component in ("watch", "post", "poll")},
    }
    for option, others in fallbacks.get(config.component, {}).items():
        for options in config.options, *(options for _, options in config.bindings):
            if other := next(filter(None, map(options.get, others)), None):
                options.setdefault(option, other)


def _read_file(config: Sr3Config, file: Path, including: tuple[Path, ...]) -> None:
    for place, (name, *words) in read_lines(file):
        line = ConfigLine(place, _option(name, config), words, spelling=name, version=config.version)
        config.lines.append(line)
        if len(config.lines) > _MOST_LINES:
            raise line.error(f"with its includes, a configuration is limited to {_MOST_LINES:,} lines")
        if line.option not in ("queueName", "queueShare"):  # these are filled in when a queue is named
            line.words = [_expand(config, line, word) for word in words]
        if line.option == "include":
            chain = (*including, file.resolve())
            for included in _find_includes(config, line, chain):
                _read_file(config, included, chain)
        else:
            _apply(config, line)


def _option(name: str, config: Sr3Config) -> str:
    option, polls = canonical(name), config.component == "poll"
    if option == "destination":
        return "pollUrl" if polls else "sendTo"
    return "post_broker" if option == "broker" and polls and config.version == 3 else option


def _expand(config: Sr3Config, line: ConfigLine, word: str) -> str:
    word = config.expand(word, config.options)
    whole_url = line.option in _URLS and word.startswith("${")
    return from_environment(word) if whole_url or _EXPANDED_NOW.fullmatch(line.option) else word


def _find_includes(config: Sr3Config, line: ConfigLine, chain: tuple[Path, ...]) -> list[Path]:
    """Version 2 takes a wildcard, and a name without its suffix."""
    name = os.path.expanduser(line.word())
    patterns = (name, f"{name}.inc") if config.version == 2 else (glob.escape(name),)
    for folder in config.file.parent, chain[-1].parent, config.home:
        matches = (folder / each for pattern in patterns for each in glob.glob(pattern, root_dir=folder))
        if files := sorted(filter(os.path.isfile, matches)):
            if any(file.resolve() in chain for file in files) or len(chain) > 20:
                raise line.error(f"{name} includes itself, or is nested more than 20 deep")
            return files
    raise line.error(f"there is no file {name} beside this one or in {config.home}")


def _apply(config: Sr3Config, line: ConfigLine) -> None:
    options = config.options
    if line.option in ("accept", "reject"):
        config.masks.append((line, Options(options)))
    elif line.option == "subtopic" and config.version == 2 and line.value == "off":
        config.bindings.clear()
        line.note("pump always binds its `topics`: make them those of the queue")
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
        if line.option == "post_broker" and "post_broker" in options and config.version == 3:
            config.outputs.append(Options(options))
        options[line.option] = line

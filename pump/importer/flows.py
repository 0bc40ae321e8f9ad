"""Each component of sr3 as a flow."""

import posixpath
import re

from pump.errors import SettingsError
from pump.importer.brokers import output, subscriptions
from pump.importer.lines import VARIABLE, ConfigLine
from pump.importer.logins import Logins, Url
from pump.importer.masks import clock_field, masks
from pump.importer.reader import Sr3Config, from_environment
from pump.importer.writer import Table

_PLACEMENT = ("directory", "mirror", "strip", "flatten", "filename")
_AGES = {"messageAgeMax": "max_age", "fileAgeMax": "max_file_age", "retry_ttl": "give_up"}
_EVENTS = {
    "create": "create",
    "modify": "create",
    "delete": "remove",
    "link": "link",
    "mkdir": "directory",
    "rmdir": "directory",
}
_OUTGOING = "outgoing"


def flows(config: Sr3Config, logins: Logins) -> list[Table]:
    """One flow, or one for each directory that is watched or polled."""
    table = _flow(config, logins)
    if config.component not in _SOURCES or not table["source"]:
        return [table]
    return [_one_directory(config, logins, table, *each) for each in enumerate(table["source"], start=1)]


def _flow(config: Sr3Config, logins: Logins) -> Table:
    options = config.options
    download = options.flag("download")
    table: Table = {"name": re.sub(r"^[.-]|[^A-Za-z0-9_.-]", "_", config.file.stem)[:64]}
    table |= dict.fromkeys(_PLACEMENT) | _behaviour(config, download)
    table["source"] = _SOURCES.get(config.component, subscriptions)(config, logins)
    table["mask"] = masks(config, placing=download)
    outputs = [output(each, logins) for each in config.outputs]
    table["publish"] = [each for number, each in enumerate(outputs) if each not in outputs[:number]]
    if config.component == "sender" and download:
        _send(config, logins, table)
    elif download:
        _settle_directories(config, table["mask"])
    elif config.outputs:
        for line in config.lines:
            if line.option in _PLACEMENT and not line.used:
                line.note("pump does not rewrite the path of a file that it does not download")
    if config.component in ("watch", "post"):
        _adjust_watch(config, table)
    elif not download and config.component != "poll":
        for publish in table["publish"]:
            publish["base_dir"] = None
    table["operations"] = _operations(config, table["publish"])
    _tidy_masks(table)
    return table


def _behaviour(config: Sr3Config, download: bool) -> Table:
    options = config.options
    remember = options.duration("nodupe_ttl")
    relays_all = not (download or remember or config.component in _SOURCES)
    return {
        "download": None if download else False,
        "discard": (download and options.flag("discard")) or None,
        "verify": "none" if options.flag("acceptSizeWrong") else None,
        "duplicates": "keep" if relays_all else None,
        "remember": remember,
        "batch": min(options.count("batch"), 2000) or None,
        "max_messages": options.count("messageCountMax") or None,
        "min_file_age": options.duration("fileAgeMin"),
        **{key: options.duration(option) for option, key in _AGES.items()},
    }


def _operations(config: Sr3Config, outputs: list[Table]) -> tuple[str, ...]:
    """sr3 obeys every operation by default, and a rename always."""
    if config.component == "poll":  # a file that ages off the server must not vanish from every subscriber
        return ("create",)
    events = set(_EVENTS)
    for line in _lines(config, "fileEvents"):
        word = line.word().lower()
        named = set(re.split("[,|]", word.lstrip("+-"))) - {"none", "attrib"}
        if unknown := named - {"all", *_EVENTS}:
            raise line.error(f'unknown event "{min(unknown)}": expected some of {", ".join(_EVENTS)}')
        named = set(_EVENTS) if "all" in named else named
        events = events | named if word[0] == "+" else events - named if word[0] == "-" else named
    if any(each["format"] == "wnm" for each in outputs):
        events -= {"link", "mkdir", "rmdir"}
    return (*dict.fromkeys(operation for event, operation in _EVENTS.items() if event in events), "rename")


def _lines(config: Sr3Config, option: str) -> list[ConfigLine]:
    return [line for line in config.lines if line.option == option]


def _accepting(masks: list[Table]) -> list[Table]:
    return [mask for mask in masks if "accept" in mask]


def _settle_directories(config: Sr3Config, masks: list[Table]) -> None:
    for mask in _accepting(masks):
        if re.match(r"\.?/*($|\{)", mask["directory"]):
            mask["directory"] = posixpath.normpath(f"data/{mask['directory']}")
            config.note('pump keeps out of the current and root directories: files go below "data"')
        elif not mask["directory"].startswith(("/", "~", "$")):
            config.note("a relative directory starts from the settings file's, not from the current one")


def _tidy_masks(table: Table) -> None:
    """What all masks share goes up to the flow, and a mask that then says nothing goes."""
    accepting = _accepting(table["mask"])
    for key in _PLACEMENT:
        if table[key] is None and len({mask.get(key) for mask in accepting}) == 1:
            for mask in accepting:
                table[key] = mask.pop(key, None)
    if not accepting:
        table["accept_unmatched"] = False
    elif [mask.keys() - {"#"} for mask in table["mask"]] == [{"accept"}] and accepting[0]["accept"] == ".*":
        table["mask"] = []
    if any((mask.get("accept") or mask["reject"]) != ".*" for mask in table["mask"]):
        table["sundew_extension"] = True


def _required(config: Sr3Config, option: str) -> ConfigLine:
    if option not in config.options:
        raise SettingsError(f"{config.file}: a {config.component} configuration needs {option}")
    return config.options[option]


def _send(config: Sr3Config, logins: Logins, table: Table) -> None:
    """Files wait in a local copy of the destination's tree."""
    line = _required(config, "sendTo")
    url = logins.server(line)
    directories = [mask["directory"] for mask in _accepting(table["mask"])]
    at_home = {not each.startswith(("/", "${")) for each in directories if each}
    if len(at_home) > 1:
        raise line.error("the directories are partly relative and partly absolute: make them all absolute")
    root = url.path.rstrip("/") or ("/~" if url.scheme == "sftp" and at_home == {True} else "")
    send = {"url": f"{url.server}{root}/", "temporary": _temporary(config)}
    table |= {"directory": _OUTGOING, "discard": True, "send": [send]}
    for each in _accepting(table["mask"]):
        each["directory"] = posixpath.normpath(f"{_OUTGOING}/{each['directory'].removeprefix('~/')}")
    for each in table["publish"]:
        base = (each["base_dir"] or "").removeprefix(root)
        each["base_dir"] = each["base_url"] and posixpath.normpath(f"{_OUTGOING}/{base}")
    line.note(
        f'pump fetches each file from its announced URL into "{_OUTGOING}", sends it, and deletes that copy. '
        "If files are announced as file: URLs, list their directory in `origins`"
    )


def _temporary(config: Sr3Config) -> str | bool | None:
    """The name during an upload, from `inflight`. None leaves pump's hidden one."""
    if (line := config.options.get("inflight")) is None:
        return None
    word = line.word()
    if word.lower() in ("none", "off", "false", "no"):
        return False
    if word == ".":
        return ".{name}"
    if word.startswith(".") and "/" not in word:
        return f"{{name}}{word}"
    if word.endswith("/") and not word.startswith(("/", ".")):
        return f"{word}{{name}}"
    line.note("pump uploads under a hidden name instead; `temporary` in [[flow.send]] chooses another")
    return None


def _watched(config: Sr3Config, logins: Logins) -> list[Table]:
    if config.component == "watch":
        _required(config, "path")
    return [{"watch": posixpath.expanduser(line.text())} for line in _lines(config, "path")]


def _adjust_watch(config: Sr3Config, table: Table) -> None:
    settle = table.pop("min_file_age")
    if inflight := config.options.text("inflight"):
        name = re.escape(inflight)
        pattern = r"/\.[^/]*$" if inflight == "." else f"/{name}" if inflight.endswith("/") else f"{name}$"
        table["mask"].insert(0, {"#": "Files that are still being written (inflight).", "reject": pattern})
    for source in table["source"]:
        source["settle"] = settle
    for line, _ in config.masks:
        if not line.words[0].startswith(".*"):
            line.note("this pattern now sees the file's own file: URL, and not post_baseUrl")


def _polled(config: Sr3Config, logins: Logins) -> list[Table]:
    options = config.options
    url = logins.server(_required(config, "pollUrl"))
    lines = _lines(config, "path") or _lines(config, "directory")
    return [
        {
            "poll": f"{url.server}{directory}/",
            "every": options.duration("scheduled_interval") or options.duration("sleep"),
            "recursive": None if options.flag("recursive", True) else False,
        }
        for directory in dict.fromkeys(
            _on_server(url, path) for path in [_dated(config, line) for line in lines] or [""]
        )
    ]


def _dated(config: Sr3Config, line: ConfigLine) -> str:
    """A polled path, with sr3's dates as time fields."""

    def field(found: re.Match[str]) -> str:
        if not (clock := clock_field(config, line, found[1])):
            return found[0]
        if not clock.startswith("{now.utc"):
            line.note("pump fills in the time in UTC, where sr3 used the local zone")
        return re.sub(r"^\{now(\.utc)?", "{time", clock)

    return VARIABLE.sub(field, line.text())


def _on_server(url: Url, path: str) -> str:
    """A web server's paths go on from the URL's. Others may repeat it, or start at the home directory."""
    top = url.path.rstrip("/")
    if url.scheme == "sftp" and not top and path[:1] not in ("", "/", "$"):
        top = "/~"
    elif not url.scheme.startswith("http") and _holds(top, path):
        top = ""
    return f"{top}/{path.strip('/')}".rstrip("/")


def _holds(directory: str, path: str) -> bool:
    directory, path = (posixpath.expanduser(from_environment(each)) for each in (directory, path))
    return f"{path}/".startswith(f"{directory.rstrip('/')}/")


def _one_directory(config: Sr3Config, logins: Logins, table: Table, number: int, source: Table) -> Table:
    config.note("on its first run, pump announces every file that is there already")
    name = table["name"] if number == 1 else f"{table['name'][:60]}-{number}"
    outputs = table["publish"]
    if table["download"] is False:
        outputs = [each | _base(config, logins, source, each) for each in outputs]
    return table | {"name": name, "source": [source], "publish": outputs}


def _base(config: Sr3Config, logins: Logins, source: Table, publish: Table) -> Table:
    """A flow's paths start below its directory. `base_dir` puts back what sr3 announced before that."""
    if "watch" in source:
        directory, base_url, top = source["watch"], "file:/", "/"
    else:
        url = logins.server(config.options["pollUrl"])
        directory, base_url = source["poll"].removeprefix(url.server), str(url)
        top = "/~" if _holds("/~", directory) else url.path or "/"
    named, unknown = publish["base_dir"], "${" in from_environment(directory)
    fits = named not in (None, "/") and (unknown or _holds(named, directory))
    return {"base_url": publish["base_url"] or base_url, "base_dir": named if fits else top}


_SOURCES = {"watch": _watched, "post": _watched, "poll": _polled}

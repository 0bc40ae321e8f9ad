"""Each component of sr3 as a flow."""

import itertools
import posixpath
import re

from pump.config.flow import Flow
from pump.errors import SettingsError
from pump.importer.brokers import output, subscriptions
from pump.importer.lines import VARIABLE, ConfigLine
from pump.importer.logins import Logins, Url
from pump.importer.masks import clock_field, masks
from pump.importer.reader import Sr3Config, from_environment
from pump.importer.validation import validated
from pump.importer.writer import Table

REMOVALS = ("remove", "rename")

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
_PAST = {"created": "create", "modified": "modify", "deleted": "delete", "linked": "link"}
_BASES = {"path": None, "name": "name", "data": "content", "data_only": "content"}


def flows(
    config: Sr3Config, logins: Logins, name: str, hooks: tuple[Table, ...], outgoing: str
) -> list[Table]:
    """One flow, or one for each directory that is watched or polled."""
    table = _flow(config, logins, {"name": name, "hooks": hooks or None}, outgoing)
    if config.role not in _SOURCES or not table["source"]:
        return [table]
    return [_one_directory(config, logins, table, *each) for each in enumerate(table["source"], start=1)]


def _flow(config: Sr3Config, logins: Logins, table: Table, outgoing: str) -> Table:
    download = config.options.flag("download")
    hooks = table.pop("hooks")
    table |= dict.fromkeys(_PLACEMENT) | _behaviour(config, download) | {"hooks": hooks}
    table["source"] = _SOURCES.get(config.role, subscriptions)(config, logins)
    # A hook gets the path that Sarracenia would give, even if nothing is downloaded.
    placing = download or (config.role not in _SOURCES and bool(hooks or not config.outputs))
    table["mask"] = masks(config, placing=placing)
    outputs = [output(config, each, logins) for each in config.outputs]
    table["publish"] = [each for number, each in enumerate(outputs) if each not in outputs[:number]]
    if config.role == "sender" and download:
        _send(config, logins, table, outgoing)
    elif download:
        _settle_directories(config, table["mask"])
    else:
        _without_files(config, table)
    if config.role in ("watch", "post"):
        _adjust_watch(config, table)
    table["operations"] = _operations(config, table["publish"])
    _compare_by(config, table)
    _tidy_masks(table)
    return table


def _behaviour(config: Sr3Config, download: bool) -> Table:
    options = config.options
    remember = options.duration("nodupe_ttl")
    relays_all = not (download or remember or config.role in _SOURCES)
    return {
        "download": None if download else False,
        "discard": (download and _discards(config)) or None,
        "verify": "none" if options.flag("acceptSizeWrong") else None,
        "duplicates": "keep" if relays_all else None,
        "remember": remember,
        "batch": min(options.count("batch"), 2000) or None,
        "max_messages": options.count("messageCountMax") or None,
        "min_file_age": options.duration("fileAgeMin"),
        **{key: options.duration(option) for option, key in _AGES.items()},
    }


def _discards(config: Sr3Config) -> bool:
    discards = config.options.flag("delete_destination", config.options.flag("discard"))
    if discards and config.missing:
        config.note(
            "`discard` is left out, or files would be deleted unread: set it once the hook is written"
        )
        return False
    return discards


def _compare_by(config: Sr3Config, table: Table) -> None:
    """Say what makes a duplicate. Without `nodupe_ttl`, Sarracenia looks for none."""
    line = config.options.get("nodupe_basis")
    if not (line and table["remember"]):
        return
    if (basis := line.word().lower()) not in _BASES:
        line.note("pump always compares content too, so a file that has changed is no duplicate")
    if by := _BASES.get(basis.replace("name_only", "name")):
        table["duplicates_by"] = by
        table["operations"] = tuple(each for each in table["operations"] if each not in REMOVALS)
        line.note("a flow that compares files across directories cannot obey removals and renames")


def _without_files(config: Sr3Config, table: Table) -> None:
    """Adjust a flow that downloads nothing."""
    for mask in _accepting(table["mask"]):
        if mask.get("directory") == "":  # Sarracenia's paths then start at the root
            mask["directory"] = "/" if table["hooks"] else None
    if config.role not in _SOURCES:
        for publish in table["publish"]:
            publish["base_dir"] = None
    if config.outputs and config.role != "poll":
        for line in config.lines:
            if line.option in _PLACEMENT and line.value != ("on" if line.option == "mirror" else "off"):
                line.note("pump announces a file that it does not download under the path that it came with")


def _operations(config: Sr3Config, outputs: list[Table]) -> tuple[str, ...]:
    """sr3 obeys every operation by default, and a rename always."""
    if config.role == "poll":  # a file that ages off the server must not vanish from every subscriber
        return ("create",)
    events = set(_EVENTS) - ({"mkdir", "rmdir"} if config.version == 2 else set())
    for line in config.lines_of("fileEvents"):
        word = line.word().lower()
        named = {_PAST.get(each, each) for each in re.split("[,|]", word.lstrip("+-"))}
        named -= {"none", "attrib", "move"}
        if unknown := named - {"all", *_EVENTS}:
            raise line.error(f'unknown event "{min(unknown)}": expected some of {", ".join(_EVENTS)}')
        named = set(_EVENTS) if "all" in named else named
        events = events | named if word[0] == "+" else events - named if word[0] == "-" else named
    if config.role not in _SOURCES:  # a subscriber's events only choose among the other operations
        events.add("create")
    if any(each["format"] == "wnm" for each in outputs):
        events -= {"link", "mkdir", "rmdir"}
    return (*dict.fromkeys(operation for event, operation in _EVENTS.items() if event in events), "rename")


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


def _send(config: Sr3Config, logins: Logins, table: Table, outgoing: str) -> None:
    """Files wait in a local copy of the destination's tree."""
    line = _required(config, "sendTo")
    url = logins.server(line)
    directories = [mask["directory"] for mask in _accepting(table["mask"])]
    at_home = {not each.startswith(("/", "${")) for each in directories if each}
    if len(at_home) > 1:
        raise line.error("the directories are partly relative and partly absolute: make them all absolute")
    root = url.path.rstrip("/") or ("/~" if url.scheme == "sftp" and at_home == {True} else "")
    send = {"url": f"{url.server}{root}/", "temporary": _temporary(config)}
    table |= {"directory": outgoing, "discard": True, "send": [send]}
    for each in _accepting(table["mask"]):
        each["directory"] = posixpath.normpath(f"{outgoing}/{each['directory'].removeprefix('~/')}")
    for each in table["publish"]:
        base = (each["base_dir"] or "").removeprefix(root)
        each["base_dir"] = each["base_url"] and posixpath.normpath(f"{outgoing}/{base}")
    line.note(
        f'pump fetches each file from its announced URL into "{outgoing}", sends it, and deletes that copy. '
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
    options = config.options
    if config.component == "watch":
        _required(config, "path")
    lines = config.lines_of("path")
    if lines and config.component == "post" and not options.duration("sleep"):
        config.note("Sarracenia announced these files once, and pump goes on watching: or use `pump post`")
    polls = options.flag("force_polling")
    return [
        {
            "watch": posixpath.expanduser(path),
            "recursive": None if options.flag("recursive", True) else False,
            "rescan": (options.duration("sleep") or "5s") if polls else None,
        }
        for line in lines
        for path in ([line.text()] if config.version == 3 else _v2_paths(config, line))
    ]


def _v2_paths(config: Sr3Config, line: ConfigLine) -> list[str]:
    """Version 2 takes several on one line, each below `post_baseDir` unless it holds that."""
    base = config.options.text("post_baseDir")
    paths = itertools.takewhile(lambda word: not word.startswith("#"), [line.word(), *line.words[1:]])
    return [path if base in path else posixpath.normpath(f"{base}/{path}") for path in paths]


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
    lines = config.lines_of("path") or config.lines_of("directory")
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
    flow = table | {"name": name, "source": [source], "publish": outputs}
    # `delete_source` reaches only local files.
    for option in ("delete", "delete_source") if "watch" in source else ("delete",):
        if (line := config.options.get(option)) and line.value == "on" and flow["download"] is None:
            _move(line, flow)
    return flow


def _move(line: ConfigLine, flow: Table) -> None:
    """Delete at the origin, unless pump could lose a file by that."""
    try:
        if validated(Flow.model_validate, flow | {"delete_at_origin": True}, "the origin keeps its files"):
            line.used, flow["delete_at_origin"] = True, True
        else:
            line.note("set `delete_at_origin`, if `pump check` then finds that no file can be lost by it")
    except SettingsError as error:
        line.note(str(error))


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

"""Each component of sr3 as a flow."""

import posixpath
import re

from pump.errors import SettingsError
from pump.importer.brokers import output, subscriptions
from pump.importer.lines import Line
from pump.importer.logins import Logins
from pump.importer.masks import masks
from pump.importer.reader import Config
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


def flows(config: Config, logins: Logins) -> list[Table]:
    """One flow, or one for each directory that is watched or polled."""
    table = _flow(config, logins)
    if config.component not in _SOURCES or not table["source"]:
        return [table]
    return [_one_directory(config, logins, table, *each) for each in enumerate(table["source"], start=1)]


def _flow(config: Config, logins: Logins) -> Table:
    options = config.options
    download = options.flag("download")
    table: Table = {"name": re.sub(r"^[.-]|[^A-Za-z0-9_.-]", "_", config.file.stem)[:64]}
    table |= dict.fromkeys(_PLACEMENT) | _behaviour(config, download)
    table["source"] = _SOURCES.get(config.component, subscriptions)(config, logins)
    table["mask"] = masks(config, placing=download)
    table["publish"] = [output(each, logins) for each in config.outputs]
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
    elif not download:
        for publish in table["publish"]:
            publish["base_dir"] = None
    table["operations"] = _operations(config, table["publish"])
    _tidy_masks(table)
    return table


def _behaviour(config: Config, download: bool) -> Table:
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


def _operations(config: Config, outputs: list[Table]) -> tuple[str, ...]:
    """sr3 obeys every operation by default, and a rename always."""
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


def _lines(config: Config, option: str) -> list[Line]:
    return [line for line in config.lines if line.option == option]


def _accepting(masks: list[Table]) -> list[Table]:
    return [mask for mask in masks if "accept" in mask]


def _settle_directories(config: Config, masks: list[Table]) -> None:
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


def _required(config: Config, option: str) -> Line:
    if option not in config.options:
        raise SettingsError(f"{config.file}: a {config.component} configuration needs {option}")
    return config.options[option]


def _send(config: Config, logins: Logins, table: Table) -> None:
    """Files wait in a local copy of the destination's tree."""
    line = _required(config, "sendTo")
    url = logins.server(line)
    directories = [mask["directory"] for mask in _accepting(table["mask"])]
    at_home = {not each.startswith(("/", "${")) for each in directories if each}
    if len(at_home) > 1:
        raise line.error("the directories are partly relative and partly absolute: make them all absolute")
    root = url.path.rstrip("/") or ("/~" if url.scheme == "sftp" and at_home == {True} else "")
    table |= {"directory": _OUTGOING, "discard": True, "send": [{"url": f"{url.server}{root}/"}]}
    for each in _accepting(table["mask"]):
        each["directory"] = posixpath.normpath(f"{_OUTGOING}/{each['directory'].removeprefix('~/')}")
    for each in table["publish"]:
        base = (each["base_dir"] or "").removeprefix(root)
        each["base_dir"] = each["base_url"] and posixpath.normpath(f"{_OUTGOING}/{base}")
    line.note(
        f'pump fetches each file from its announced URL into "{_OUTGOING}", sends it, and deletes that copy. '
        "If files are announced as file: URLs, list their directory in `origins`"
    )


def _watched(config: Config, logins: Logins) -> list[Table]:
    if config.component == "watch":
        _required(config, "path")
    return [{"watch": posixpath.expanduser(line.text())} for line in _lines(config, "path")]


def _adjust_watch(config: Config, table: Table) -> None:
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


def _polled(config: Config, logins: Logins) -> list[Table]:
    options = config.options
    url = logins.server(_required(config, "pollUrl"))
    lines = _lines(config, "path") or _lines(config, "directory")
    for line in lines:
        if re.search(r"\$\{(YYYY|MM|DD|HH|JJJ|%)", line.text()):
            raise line.error("pump polls a fixed directory: name the one above the date, and add a mask")
    return [
        {
            "poll": "/".join(filter(None, (str(url).removesuffix("/"), path))) + "/",
            "every": options.duration("scheduled_interval") or options.duration("sleep"),
            "recursive": None if options.flag("recursive", True) else False,
        }
        for path in dict.fromkeys(line.text().strip("/") for line in lines) or [""]
    ]


def _one_directory(config: Config, logins: Logins, table: Table, number: int, source: Table) -> Table:
    """pump's paths start below the directory, so what sr3 had before that goes into base URL and topic."""
    outputs = []
    for publish in table["publish"]:
        base_url = publish["base_url"]
        if "watch" in source:
            top = (publish["base_dir"] or "").rstrip("/")
            above = f"{source['watch']}/".removeprefix(f"{top}/")
        else:
            above = source["poll"].removeprefix(str(logins.server(config.options["pollUrl"])).rstrip("/"))
        publish = publish | {"base_dir": None}
        if above := above.strip("/"):
            slash = "" if source.get("watch") == above and above.startswith("${") else "/"  # as in ${HOME}
            publish["base_url"] = base_url and f"{base_url.removesuffix('/')}{slash}{above}"
            publish["topic_prefix"] = f"{publish['topic_prefix'].replace('.', '/')}/{above}"
            config.note(f"URLs and topics are as before, but announced paths no longer start with {above}")
        outputs.append(publish)
    name = table["name"] if number == 1 else f"{table['name'][:60]}-{number}"
    return table | {"name": name, "source": [source], "publish": outputs}


_SOURCES = {"watch": _watched, "post": _watched, "poll": _polled}

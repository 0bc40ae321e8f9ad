"""Each component of sr3 as a flow."""

import posixpath
import re

from pump.importer.brokers import output, subscriptions
from pump.importer.directories import SOURCES, adjust_watch, one_directory
from pump.importer.logins import Logins
from pump.importer.masks import masks
from pump.importer.reader import Sr3Config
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
    if config.role not in SOURCES or not table["source"]:
        return [table]
    return [one_directory(config, logins, table, *each) for each in enumerate(table["source"], start=1)]


def _flow(config: Sr3Config, logins: Logins, table: Table, outgoing: str) -> Table:
    download = config.options.flag("download")
    hooks = table.pop("hooks")
    table |= dict.fromkeys(_PLACEMENT) | _behaviour(config, download) | {"hooks": hooks}
    table["source"] = SOURCES.get(config.role, subscriptions)(config, logins)
    # A hook gets the path that Sarracenia would give, even if nothing is downloaded.
    placing = download or (config.role not in SOURCES and bool(hooks or not config.outputs))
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
        adjust_watch(config, table)
    table["operations"] = _operations(config, table["publish"])
    _compare_by(config, table)
    _tidy_masks(table)
    return table


def _behaviour(config: Sr3Config, download: bool) -> Table:
    options = config.options
    remember = options.duration("nodupe_ttl")
    relays_all = not (download or remember or config.role in SOURCES)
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
    if config.role not in SOURCES:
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
    if config.role not in SOURCES:  # a subscriber's events only choose among the other operations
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


def _send(config: Sr3Config, logins: Logins, table: Table, outgoing: str) -> None:
    """Files wait in a local copy of the destination's tree."""
    line = config.required("sendTo")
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

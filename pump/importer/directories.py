"""The directories that sr3 watches or polls, each as a flow of its own."""

import itertools
import posixpath
import re

from pump.config.flow import Flow
from pump.errors import SettingsError
from pump.importer.lines import VARIABLE, ConfigLine
from pump.importer.logins import Logins, Url
from pump.importer.masks import clock_field
from pump.importer.reader import Sr3Config, from_environment
from pump.importer.validation import validated
from pump.importer.writer import Table


def _watched(config: Sr3Config, logins: Logins) -> list[Table]:
    options = config.options
    if config.component == "watch":
        config.required("path")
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


def adjust_watch(config: Sr3Config, table: Table) -> None:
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
    url = logins.server(config.required("pollUrl"))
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


def one_directory(config: Sr3Config, logins: Logins, table: Table, number: int, source: Table) -> Table:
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


SOURCES = {"watch": _watched, "post": _watched, "poll": _polled}

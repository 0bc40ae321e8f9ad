"""Flow callbacks as hooks, and notes on the callbacks and version 2 plugins that pump does not run.

No callback is imported here: an import must not run anyone's code.
"""

import ast
import re
import warnings
from collections.abc import Collection, Iterable
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from pump.config.endpoint import SECRET_WORDS, redact
from pump.hooks.sr3.loading import PACKAGE, module_and_class
from pump.hooks.sr3.refusals import REFUSED_METHODS, refused_module, refused_uses
from pump.importer.lines import OPTION_NAME, VARIABLE, ConfigLine
from pump.importer.masks import is_filled_for_each_file
from pump.importer.options import KNOWN, NO_EQUIVALENT, PLUGINS
from pump.importer.reader import Sr3Config, from_environment
from pump.importer.writer import Table

_BUILT_IN = re.compile(
    r"log|retry|report|v2wrapper|(gather|post)\.message|gather\.file|housekeeping\.\w+|nodupe\.(disk|redis)"
    r"|poll|scheduled\.poll|work\.add_inline"
)
# sr3's own callbacks that do what is no hook's job, and what to use instead.
_NOT_RUN = {
    r"gather\.\w+": REFUSED_METHODS["gather"],
    r"poll\.[\w.]+": "use a poll source; with `map`, it reads a JSON catalogue",
    r"scheduled(\.\w+)?": "use a source with `schedule`",
    r"(download|send|post)\.\w+|rename\.raw2bulletin|block_reassembly": "do that work in a hook's after_work",
    r"destfn\.\w+": "set `filename`, or item.path in a hook's after_accept",
    r"authenticate\.\w+": "set `oauth` or `token_file` in the server's [[remote]]",
    r"run": "run the program as a [[task]]",
}
_BASES = {"nodupe.data": "data", "nodupe.data_only": "data"} | {
    f"nodupe.{basis}": basis for basis in ("name", "name_only", "path_only")
}

_PLUGINS_NOT_NEEDED = re.compile(
    r"none|(msg|file|post|part)_(raw)?log|msg_dump|\w+_total(_save)?|accel_\w+|hb_\w+|line_(mode|date)"
    r"|html_page|post_rate_limit",
    re.IGNORECASE,
)
# Version 2's own plugins that sr3 has as callbacks, and the options that it renamed with them.
_PORTED = {
    "file_age": "work.age",
    "msg_2localfile": "accept.tolocalfile.ToLocalFile",
    "msg_delete": "filter.deleteflowfiles.DeleteFlowFiles",
    "msg_fdelay": "filter.fdelay",
    "msg_hour_tree": "accept.hourtree.HourTree",
    "msg_http_to_https": "accept.httptohttps.HttpToHttps",
    "msg_print_lag": "accept.printlag.PrintLag",
    "msg_rename4jicc": "accept.rename4jicc.Rename4Jicc",
    "msg_rename_dmf": "accept.renamedmf.RenameDMF",
    "msg_rename_whatfn": "accept.renamewhatfn.RenameWhatFn",
    "msg_replace_new_dir": "accept.pathreplace",
    "msg_speedo": "accept.speedo.Speedo",
    "msg_WMO_type_suffix": "accept.wmotypesuffix.WmoTypeSuffix",
}
_RENAMED = {"msg_replace_new_dir": "pathReplace"}

# sr3's own options that callbacks read, and that no key of a flow holds.
_ALSO_PASSED = frozenset(
    {"baseDir", "delete_source", "delete_destination", "logEvents", "logMessageDump", "source", "timeout"}
    | {"fileSizeMax", "hostname", "inlineByteMax", "permDefault", "permDirDefault", "timezone"}
)
_SECRET = re.compile(rf"{SECRET_WORDS}|pass$|^key$", re.IGNORECASE)


def hooks(config: Sr3Config) -> tuple[Table, ...]:
    """Return a hook for each callback that pump runs, in sr3's order.

    A callback that stands for an option sets that option, so this comes before the rest of a conversion.
    """
    early = reversed(config.lines_of("callback_prepend"))
    ported = [line for line in config.lines if line.option in PLUGINS]
    lines = (*early, *ported, *config.lines_of("callback"))
    names = dict.fromkeys(filter(None, [_callback(config, line) for line in lines]))
    if names and not find_spec("sarracenia"):
        config.note("if the callbacks import sr3, install metpx-sr3 beside pump")
    return tuple({"sr3": name, "options": _options(config, name) or None} for name in names)


def _callback(config: Sr3Config, line: ConfigLine) -> str | None:
    """Return the callback that a line asks for, if pump runs it."""
    if line.option in PLUGINS:
        return _plugin(config, line)
    name = line.word()
    module, class_name = module_and_class(from_environment(name))
    own, in_sr3 = _source_file(module, [config.home / "plugins"]), module.removeprefix(f"{PACKAGE}.")
    if not own and _is_replaced(config, line, in_sr3):
        return None
    file = own or _source_file(in_sr3, _sr3_folders())
    if file and (refusal := _refusal(file, class_name, config.options.keys())):
        config.lacks(line, refusal)
        return None
    if not (file or "${" in module or _is_installed(module)):
        config.needs.append(f"pump will not start until it can import the callback {name}")
    return name


def _is_replaced(config: Sr3Config, line: ConfigLine, module: str) -> bool:
    """Deal with those of sr3's own callbacks that become no hook."""
    if _BUILT_IN.fullmatch(module):
        line.not_needed = "pump does this itself"
    elif module in _BASES:
        config.options["nodupe_basis"] = replace(line, words=[_BASES[module]])  # which shares its notes
    elif module == "work.delete":
        if "delete_source" not in config.options:  # which is on by default
            line.note(NO_EQUIVALENT["delete_source"])
    elif advice := _instead_of(module):
        config.lacks(line, f"pump does not run this callback: {advice}")
    else:
        return False
    return True


def _instead_of(module: str) -> str | None:
    found = (advice for kind, advice in _NOT_RUN.items() if re.fullmatch(kind, module))
    return next(found, None) or refused_module(f"{PACKAGE}.{module}")


def _plugin(config: Sr3Config, line: ConfigLine) -> str | None:
    name = line.word().removesuffix(".py")
    if _PLUGINS_NOT_NEEDED.fullmatch(name):
        line.not_needed = "pump logs, counts and transfers by itself"
    elif name in _PORTED and not _source_file(name, [config.home / "plugins"]):
        return _callback(config, replace(line, option="callback", words=[_PORTED[name]]))
    else:
        config.lacks(line, f"pump does not run version 2 plugins: {PLUGINS[line.option]}")
    return None


def _source_file(module: str, folders: Iterable[Path]) -> Path | None:
    if not all(part.isidentifier() for part in module.split(".")):
        return None
    paths = (folder.joinpath(*module.split(".")) for folder in folders)
    return next(
        (file for path in paths for file in (Path(f"{path}.py"), path / "__init__.py") if file.is_file()),
        None,
    )


def _is_installed(module: str) -> bool:
    """Whether pump could import it. Only a top-level name can be looked up without running any code."""
    top = module.partition(".")[0]
    return bool(top.isidentifier() and find_spec(top))


def _sr3_folders() -> list[Path]:
    sr3 = find_spec("sarracenia")
    return [Path(folder, "flowcb") for folder in (sr3 and sr3.submodule_search_locations) or ()]


def _refusal(file: Path, class_name: str, options: Collection[str]) -> str | None:
    """Say why pump would refuse a class, as far as its own source tells."""
    try:
        with warnings.catch_warnings(action="ignore"):  # about the callback's code
            tree = ast.parse(file.read_bytes())
            classes = [
                each for each in tree.body if isinstance(each, ast.ClassDef) and each.name == class_name
            ]
            code = compile(ast.Module([*classes], []), file, "exec")
    except (OSError, SyntaxError, ValueError):
        return None  # `pump check` imports it, and says what is wrong
    methods = {node.name for each in classes for node in each.body if isinstance(node, ast.FunctionDef)}
    if refused := min(methods & REFUSED_METHODS.keys(), default=None):
        return f"pump cannot call its {refused}: {REFUSED_METHODS[refused]}"
    return next((f"it {use}" for use in refused_uses(code, options)), None)


def _options(config: Sr3Config, callback: str) -> Table:
    """A callback may read any option, so it gets all that are not sr3's own, and what is `set` for it."""
    values: dict[str, list[str]] = {}
    for line in config.lines:
        is_unknown = line.option not in KNOWN and not line.notes and OPTION_NAME.fullmatch(line.option)
        if is_unknown and line.words:
            name = _RENAMED.get(line.option, line.option)
            values.setdefault(name, []).append(_value(config, line, name, line.words))
            line.used = True
        elif line.option in _ALSO_PASSED and line.words:
            values[line.option] = [_value(config, line, line.option, line.words)]
            if line.value == "off" and not line.option.startswith(("delete", "log")):
                del values[line.option]  # which is no size, mode or name
    for line in config.lines_of("set"):
        target, _, name = "".join(line.words[:1]).rpartition(".")
        if target == callback:
            values[name], line.used = [_value(config, line, name, line.words[1:])], True
    return {name: texts[0] if len(texts) == 1 else tuple(texts) for name, texts in values.items()}


def _value(config: Sr3Config, line: ConfigLine, name: str, words: list[str]) -> str:
    text = " ".join(words)
    if (_SECRET.search(name) or redact(text) != text) and not VARIABLE.fullmatch(text):
        variable = re.sub(r"\W", "_", f"SR3_{config.file.stem}_{name}", flags=re.ASCII).upper()
        line.note(f"this may be a secret, so put its value in the environment variable {variable}")
        return f"${{{variable}}}"
    return VARIABLE.sub(lambda found: f"${found[0]}" if is_filled_for_each_file(found[1]) else found[0], text)

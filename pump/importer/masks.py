"""Masks that put each file where sr3 put it."""

import re

from pump.config.template import Template
from pump.config.types import compile_pattern
from pump.importer.lines import VARIABLE, ConfigLine
from pump.importer.reader import Options, Sr3Config
from pump.importer.writer import Table

_CLOCK = {"YYYYMMDD": "%Y%m%d", "YYYY": "%Y", "MM": "%m", "DD": "%d", "HH": "%H", "JJJ": "%j"}
_RECEIVED = {"RYYYY": "%Y", "RMM": "%m", "RDD": "%d", "RHH": "%H", "RMN": "%M", "RSS": "%S"}
_SHIFTED_DATE = re.compile(r"(YYYYMMDD|YYYY|MM|JJJ)(-\d+\w)")
_SHIFTED_FORMAT = re.compile(r"%(?:o|(?=[+-]))([+-]?\d\w*)(%.*)")
_FIELDS = {
    **dict.fromkeys(("BUP", "baseUrlPath"), "/{base_url_path}"),
    **dict.fromkeys(("BUPL", "baseUrlPathLast"), "{base_url_name}"),
}
_OPTIONS = {"BD": "baseDir", "DR": "documentRoot", "PBD": "post_baseDir", "PDR": "post_baseDir"}
_NAMES = {"WHATFN": "{product}", "HEADFN": "{head}", "SENDER": "{sender}"}
_FILENAME = re.compile(r"(None|NONE|NONESENDER|WHATFN|HEADFN|SENDER|SATNET|DESTFN|DESTFNSCRIPT)([:=]|$)")

# Pieces of a bulletin's name, TTAAii_CCCC_YYGGgg_BBB, as a pattern for the start of that name.
_PIECES = {
    "head": "(?P<head>X*(?:_X*)?)",
    "T1": "(?P<T1>X?)",
    "T2": "X?(?P<T2>X?)",
    "A1": "X{0,2}(?P<A1>X?)",
    "A2": "X{0,3}(?P<A2>X?)",
    "ii": "X{0,4}(?P<ii>X{0,2})",
    "CCCC": "X*_?(?P<CCCC>X*)",
    "YY": "(?:X*_?){2}(?P<YY>X{0,2})",
    "GG": "(?:X*_?){2}X{0,2}(?P<GG>X{0,2})",
    "Gg": "(?:X*_?){2}X{0,4}(?P<Gg>X{0,2})",
    "BBB": "(?:X*_?){3}(?P<BBB>X{0,3})",
}


def masks(config: Sr3Config, *, placing: bool) -> list[Table]:
    """The last is for unmatched files, placed by the final options, or in version 2 by the last mask's."""
    tables = [_mask(config, line, options, placing) for line, options in config.masks]
    unmatched = config.options.flag("acceptUnmatched", True)
    if unmatched and not any(".*" in (table.get("accept"), table.get("reject")) for table in tables):
        options = config.masks[-1][1] if config.version == 2 and config.masks else config.options
        rest = _mask(config, ConfigLine(str(config.file), "accept", [".*"]), options, placing)
        tables.append(rest | {"#": "Sarracenia also took the files that no mask matches (acceptUnmatched)."})
    if not (config.missing or any("accept" in table for table in tables)):
        config.note("no mask accepts a file, and the rest are rejected too, so this flow takes nothing")
    return tables


def _mask(config: Sr3Config, line: ConfigLine, options: Options, placing: bool) -> Table:
    pattern = line.word()
    groups = _compile(line, pattern).groups
    if line.option == "reject" or not placing:
        return {line.option: _anchored(pattern, [])}
    filename = _filename(line, options)
    directory = options.text("directory") or options.text("post_baseDir")
    pieces = [piece for piece in _PIECES if f"{{{piece}}}" in f"{directory}{filename}"]
    if pieces and re.search(r"\\[1-9]", pattern):
        raise line.error("use named groups in a pattern that refers back to its own and places bulletins")
    mirror = options.flag("mirror", True)
    if directory:
        source = options.get("directory") or options["post_baseDir"]
        directory = _template(config, source, range(len(pieces) + 1, len(pieces) + groups + 1))
    flatten = options.text("flatten", "/")
    strip = _strip(options, config.version, mirror=mirror, flattened=flatten != "/")
    if config.options.flag("baseUrl_relPath"):
        if strip or flatten != "/":
            config.options["baseUrl_relPath"].note("strip and flatten do not see the base URL's path in pump")
        directory += "/{base_url_path}" if mirror else ""
    return {
        "accept": _anchored(pattern, pieces),
        "directory": directory,
        "mirror": mirror,
        "strip": strip,
        "flatten": None if flatten == "/" else flatten,
        "filename": filename,
    }


def _compile(line: ConfigLine, pattern: str) -> re.Pattern[str]:
    try:
        return compile_pattern(pattern)
    except (ValueError, OverflowError, RecursionError) as error:
        raise line.error(str(error)) from None


def _anchored(pattern: str, pieces: list[str]) -> str:
    """sr3 matches from the start of the URL, where pump searches."""
    if pattern == ".*" and not pieces:
        return pattern
    body = re.sub(r"^(\(\?[a-zA-Z]+\))+", "", pattern)
    flags = pattern.removesuffix(body)
    ahead = "".join(f"(?=.*/{_PIECES[piece].replace('X', '[^_:]')})" for piece in pieces)
    return f"{flags}^{ahead}(?:{body})" if "|" in body else f"{flags}^{ahead}{body.removeprefix('^')}"


def _strip(options: Options, version: int, *, mirror: bool, flattened: bool) -> str | None:
    """Always a pattern: sr3's count includes the empty part before a leading "/", and pump's does not."""
    word = options["strip"].word() if "strip" in options else "0"
    base = options.text("baseDir").strip("/") if mirror and version == 3 else ""
    if base and (flattened or not word.isdecimal()):
        options["baseDir"].note("sr3 also removed this from the start of paths: add it to `strip` if need be")
        base = ""
    if not word.isdecimal():
        return _compile(options["strip"], word.removeprefix("/") if version == 3 else word).pattern or None
    counted = f"(?:[^/]*/){{{int(word[:6])}}}" if int(word[:6]) else ""
    if flattened and not counted:
        options["flatten"].note(
            'for a path that starts with "/", sr3 began the name with this; pump does not'
        )
    if base:
        literal = "".join(
            part if part[:2] == "${" else re.escape(part) for part in re.split(r"(\$\{\w+\})", base)
        )
        return f"^(?:{counted})?(?:{literal}/)?" if counted else f"^{literal}/"
    return f"^{counted}" if counted else None


def _filename(mask: ConfigLine, options: Options) -> str | None:
    if len(mask.words) > 1 and _FILENAME.match(mask.words[1]):
        line, text = mask, mask.words[1]
    elif "filename" in options:
        line, text = options["filename"], options["filename"].text()
    else:
        return None
    name, tail, time = "{name}", "", ""
    for step in text.split(":"):
        keyword, _, value = step.partition("=")
        keyword = keyword.upper()
        if keyword in _NAMES or keyword == "DESTFN":
            name = _NAMES.get(keyword) or _literal(value)
        elif keyword in ("SATNET", ""):
            tail += f":{_literal(step)}"
        elif keyword == "TIME":
            time = ":{published:%Y%m%d%H%M%S}"
        elif keyword == "DESTFNSCRIPT":
            line.note("rewrite the script as an after_accept hook that sets item.path")
        elif keyword not in ("NONE", "NONESENDER"):
            raise line.error(f"unknown filename keyword {keyword}")
        elif step != "None":
            line.note('pump keeps the announced name; "{product}:{sundew_extension}" adds the extension')
    return None if name + tail + time == "{name}" else name + tail + time


def _literal(text: str) -> str:
    """Text for a template. Environment variables stay, because they are filled in before it is read."""
    parts = re.split(r"(\$\{[A-Za-z_]\w*\})", text)
    return "".join(part if odd % 2 else Template.escape(part) for odd, part in enumerate(parts))


def _template(config: Sr3Config, line: ConfigLine, groups: range) -> str:
    """`groups` are the numbers that the groups of sr3's pattern have in ours."""
    parts = VARIABLE.split(line.text())
    filled = (
        _field(config, line, part, groups) if odd % 2 else _literal(part) for odd, part in enumerate(parts)
    )
    return re.sub("//+", "/", "".join(filled))


def _field(config: Sr3Config, line: ConfigLine, name: str, groups: range) -> str:
    if clock := clock_field(config, line, name):
        return clock
    if name.isdecimal():
        number = int(name[:6]) + config.options.flag("sundew_compat_regex_first_match_is_zero")
        if number <= len(groups):
            return f"{{{groups[number - 1] if number else 0}}}"
        line.note(f"${{{name}}} is left out where a mask has no such group; sr3 made a directory {{{name}}}")
        return ""
    if name == "SOURCE":
        return _source(config, line)
    if name in _OPTIONS:
        return _literal(config.options.text(_OPTIONS[name]))
    if name in _PIECES or name in _FIELDS:
        return _FIELDS.get(name, f"{{{name}}}")
    return _literal(config.expand(f"${{{name}}}", config.options))


def is_filled_for_each_file(name: str) -> bool:
    """Whether this ${NAME} gets its value for each file, and so is no environment variable."""
    return name == "SOURCE" or any(name in each for each in (_CLOCK, _RECEIVED, _FIELDS, _OPTIONS, _PIECES))


def clock_field(config: Sr3Config, line: ConfigLine, name: str) -> str | None:
    """Which of sr3's times are in UTC and which are local depends on their spelling."""
    if found := _SHIFTED_DATE.fullmatch(name):
        return f"{{now.utc{_offset(line, found[2])}:{_CLOCK[found[1]]}}}"
    if found := _SHIFTED_FORMAT.fullmatch(name):
        return f"{{now{_offset(line, found[1])}:{found[2]}}}"
    if name in _RECEIVED:
        line.note(f"${{{name}}} is always the clock; sr3 preferred a time in the file's Sundew name")
        return f"{{now.utc:{_RECEIVED[name]}}}"
    if not (name.startswith("%") or name in _CLOCK):
        return None
    if config.version == 2:
        return f"{{now.utc:{_CLOCK.get(name, name)}}}"
    shift = config.options.get("varTimeOffset")
    return f"{{now{_offset(shift, shift.word()) if shift else ''}:{_CLOCK.get(name, name)}}}"


def _offset(line: ConfigLine, text: str) -> str:
    if line.version == 2:
        text = text.lower()
    if text.endswith(("H", "D", "W")):
        line.note(f"sr3 reads {text} as seconds, and so does the import: for more, write {text.lower()}")
        text = text[:-1]
    duration = ConfigLine(line.place, line.option, [text.lstrip("+-") or text]).duration()
    return f"[{'-' if text.startswith('-') else '+'}{duration}]" if duration else ""


def _source(config: Sr3Config, line: ConfigLine) -> str:
    """On arrival, sr3 replaces a message's source with one of its own, unless it is told not to."""
    options = config.options
    if options.flag("sourceFromMessage", config.version == 2 and not options.flag("sourceFromExchange")):
        return "{source}"
    name = options.text("source")
    if not name and options.flag("sourceFromExchange"):
        exchange = re.match(
            "xs_([^_]+)", config.expand(options.text("exchange", "xs_${BROKER_USER}"), options)
        )
        name = exchange[1] if exchange else "anonymous"
    user = "${POST_BROKER_USER}" if config.outputs else "${BROKER_USER}"
    name = config.expand(name or user, options)
    if name == "anonymous":
        line.note('${SOURCE} is now what the message says. If sr3 made a directory "anonymous", write that')
        return "{source}"
    return _literal(name)

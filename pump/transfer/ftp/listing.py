"""Reads the lines of FTP listings. aioftp's parsers strip blanks and some letters from the ends of names."""

import re
from datetime import datetime
from typing import Literal, NamedTuple

_MONTH, _DAY, _CLOCK = r"\d*[^\d\s.]\S*", r"\d\d?[^\d\s]?", r"(?:\d\d?:\d\d(?::\d\d)?|\d{4}[^\d\s]?)"
# The first form that fits counts. The looser ones need the count of links and an owner before the size.
_UNIX = [
    re.compile(rf"(?P<kind>[-a-z])\S{{9,10}} {before}.*?(?<= )(?P<size>\d+) +(?P<when>{when}) (?P<name>.+)")
    for before, when in (
        ("", r"[A-Za-z]{3} +\d\d? +(?:\d\d?:\d\d|\d{4})"),
        (r" *\d+ +\S+ ", r"\d{4}-\d\d-\d\d \d\d:\d\d(?::[\d.]+(?: [-+]\d{4})?)?"),
        (r" *\d+ +\S+ ", rf"(?:{_MONTH} +{_DAY}|{_DAY} +{_MONTH}) +{_CLOCK}"),
        (r" *\d+ +\S+ ", r"\d\d? +\d\d? +\d\d?:\d\d"),
    )
]
LONGEST_LINE = 2000
_WINDOWS = re.compile(
    r"(?P<when>[\d./-]{8,10} +\d\d?:\d\d(?: ?[AP]M)?) +(?:<DIR> +|(?P<size>\d+) )(?P<name>.+)"
)

Kind = Literal["file", "directory", "link", "untyped", "other"]
_UNIX_KINDS: dict[str, Kind] = {"-": "file", "d": "directory", "l": "link"}


class Row(NamedTuple):
    """One line of an FTP listing."""

    kind: Kind
    name: str
    size: int | None = None
    mtime: float | None = None
    when: str | None = None  # the time as LIST shows it: to the minute or the day, in an unknown zone


def parse_size(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() and len(text) <= 20 else None


def parse_time(text: str | None) -> float | None:
    """From MDTM or MLSD, which both use UTC."""
    if not (text and len(text) >= 14 and text[:14].isdecimal()):
        return None
    try:
        return datetime.fromisoformat(f"{text[:8]}T{text[8:14]}Z").timestamp()
    except ValueError:
        return None


def parse_mlsd(line: str) -> Row:
    """Raise ValueError for a line that is not understood."""
    listed, name = line.split("; " if "; " in line else " ", 1)  # a fact may hold a space
    if "=" not in listed:
        raise ValueError(line)
    facts = dict(fact.partition("=")[::2] for fact in listed.lower().split(";"))
    kind = facts.get("type", "file")
    name = name.rpartition("/")[2] if kind in ("file", "dir") else name  # some give the whole path
    if kind == "file":
        return Row("file", name, parse_size(facts.get("size")), parse_time(facts.get("modify")))
    return Row("directory" if kind == "dir" else "link" if "link" in kind else "other", name)


def parse_list(line: str) -> Row:
    """Raise ValueError for a line that is not understood."""
    if len(line) > LONGEST_LINE:
        raise ValueError(line)
    if found := next(filter(None, (form.fullmatch(line) for form in _UNIX)), None):
        kind = _UNIX_KINDS.get(found["kind"], "other")
        if kind == "link":
            return Row(kind, found["name"].partition(" -> ")[0])
        return Row(kind, found["name"], parse_size(found["size"]), when=found["when"])
    if found := _WINDOWS.fullmatch(line):
        size = parse_size(found["size"])
        return Row("directory" if size is None else "file", found["name"], size, when=found["when"])
    if re.fullmatch(r"[^\d\s]+ \d+", line):  # "total 12", in any language
        return Row("other", "")
    raise ValueError(line)


def parse_nlst(line: str) -> Row:
    return Row("directory" if line.endswith("/") else "untyped", line.removesuffix("/").rpartition("/")[2])

"""Keeps a flow from deleting what another keeps.

Each place is written as a glob of the paths that it can hold, and two flows conflict if their globs overlap.
Patterns are not compared: a message's `rename` field can give a file any name, whatever its URL.
"""

import functools
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from string import Formatter
from typing import NamedTuple

from pump.config.endpoint import Endpoint
from pump.config.flow import Flow
from pump.config.mask import Mask
from pump.config.sources import PollSettings, WatchSettings
from pump.config.template import Template
from pump.errors import SettingsError

# The wildcards, as characters that no path holds.
_NAME = "\0"  # any text without a slash
_ANY = "\1"  # any text

_FIELDS_WITHOUT_SLASH = {"name", "stem", "suffix", "product", "query", "base_url_name", "published", "now"}
_GROUP_WITHOUT_SLASH = re.compile(r"\(\?P<(\w+)>(?:\\[dw.]|\[(?:\\[dw]|[\w-])+\]|\[\^/\]|[\w{},+*?|-])*\)")


class _Area(NamedTuple):
    """The paths that a flow can have files at."""

    shown: str
    glob: str


def refuse_shared_deletions(flows: Sequence[Flow]) -> None:
    """Raise SettingsError if one flow could delete a file that another keeps, or has yet to read."""
    for flow, other in itertools.permutations(flows, 2):
        if flow.discard:
            kept = [*([] if other.discard else _landing(other)), *_sending(other)]
            way_out = "drop discard, or do the work of both in one flow"
            _refuse(flow, "discard", _landing(flow), other, kept, "keeps in", way_out)
            _refuse(flow, "discard", _landing(flow), other, list(_reading(other)), "reads from", way_out)
        if flow.has_keep:
            _refuse_keep(flow, other)
        if flow.delete_at_origin:
            places, way_out = (
                list(_reading(flow)),
                "drop delete_at_origin, or do the work of both in one flow",
            )
            _refuse(flow, "delete_at_origin", places, other, list(_reading(other)), "reads from", way_out)
        if removing := sorted(flow.operations & {"remove", "rename"}):
            cause, way_out = f'the operation "{removing[0]}"', 'leave "remove" and "rename" out of operations'
            kept = [*_landing(other), *_sending(other)]
            _refuse(flow, cause, [*_landing(flow), *_sending(flow)], other, kept, "keeps in", way_out)


def _refuse_keep(flow: Flow, other: Flow) -> None:
    """A flow that finds a file in place relies on it, and one that mirrors would pass the deletion on."""
    periods = {mask.keep for each in (flow, other) for mask in each.masks if mask.accept}
    alike = len(periods) == 1 and not (flow.keep_size or other.keep_size)
    kept = [*([] if alike else _landing(other)), *_sending(other)]
    _refuse(flow, "keep", _landing(flow), other, kept, "keeps in", "both the same keep and no keep_size")
    polled = list(_reading(other, PollSettings))  # unlike a watch's, a poll's notes cannot hold a file back
    _refuse(flow, "keep", _landing(flow), other, polled, "has yet to find in", "use watch in place of poll")
    if other.operations & {"remove", "rename"}:
        way_out = f'leave "remove" and "rename" out of the operations of "{other.name}"'
        _refuse(flow, "keep", _landing(flow), other, list(_reading(other)), "mirrors from", way_out)


def _refuse(
    flow: Flow, cause: str, areas: list[_Area], other: Flow, others: list[_Area], verb: str, way_out: str
) -> None:
    for area, kept in itertools.product(areas, others):
        if any(itertools.starmap(_overlap, itertools.product(_spellings(area.glob), _spellings(kept.glob)))):
            raise SettingsError(
                f'flow "{flow.name}": {cause} in {area.shown} could delete files that flow "{other.name}" '
                f"{verb} {kept.shown}: give each a directory of its own that is not inside the other's, "
                f"or {way_out}"
            )


def _landing(flow: Flow) -> list[_Area]:
    return [_Area(root, _real(root) + below) for root, below in _below_roots(flow)]


def _sending(flow: Flow) -> list[_Area]:
    """Files keep their path below the flow's directory, or else below their mask's."""
    paths = [
        root.removeprefix(flow.root) + below if flow.root and root.startswith(f"{flow.root}/") else below
        for root, below in _below_roots(flow)
    ]
    return [
        _Area(str(send.url), _prefix(send.url) + path) for send in flow.send for path in paths or [f"/{_ANY}"]
    ]


def _reading(flow: Flow, kind: type = object) -> Iterator[_Area]:
    for source in flow.source:
        if isinstance(source, WatchSettings | PollSettings) and isinstance(source, kind):
            yield _Area(source.url.path, f"{_prefix(source.url)}/{_ANY if source.recursive else _NAME}")


def _below_roots(flow: Flow) -> list[tuple[str, str]]:
    """Return the root of each mask that lands files, and the glob of their paths below it."""
    found = []
    for mask in flow.masks:
        if flow.download and mask.accept and mask.directory and (root := mask.root):
            directory = _glob(mask.directory, mask)[len(root.rstrip("/")) :].rstrip("/")
            name = _glob(mask.filename, mask) if mask.filename else _NAME
            found.append((root, f"{directory}/{_ANY}/{name}" if mask.mirror else f"{directory}/{name}"))
    return list(dict.fromkeys(found))


def _glob(template: Template, mask: Mask) -> str:
    plain = (_FIELDS_WITHOUT_SLASH - mask.groups) | set(_GROUP_WITHOUT_SLASH.findall(mask.pattern.pattern))
    glob = ""
    for text, field, spec, _ in Formatter().parse(template.text):
        glob += text
        if field:
            has_slash = re.split(r"[.\[]", field)[0] not in plain or re.search(r"%[Dx]", spec or "")
            glob += _ANY if has_slash else "/".join(_NAME for _ in (spec or "").split("/"))
    return glob


def _prefix(url: Endpoint) -> str:
    if url.scheme == "file":
        return _real(url.path)
    return url.server + os.path.normpath(f"/{url.path.lstrip('/')}").rstrip("/")


def _real(directory: str) -> str:
    return os.path.realpath(directory).rstrip("/")


def _spellings(glob: str) -> list[str]:
    """Return the glob with and without each wildcard that stands for any number of directories."""
    before, found, after = glob.partition(f"/{_ANY}/")
    if not found:
        return [glob]
    return [before + middle + rest for rest in _spellings(f"/{after}") for middle in ("", f"/{_ANY}")]


@functools.lru_cache(maxsize=1024)
def _overlap(one: str, other: str) -> bool:
    """Whether some path fits both globs. This walks the pairs of positions that one path can lead to."""
    pending, seen = [(0, 0)], set()
    while pending:
        if (at := pending.pop()) in seen:
            continue
        seen.add(at)
        i, j = at
        a, b = one[i : i + 1], other[j : j + 1]
        if a in (_NAME, _ANY) or (a and _takes(b, a)):
            pending.append((i + 1, j))
        if b in (_NAME, _ANY) or (b and _takes(a, b)):
            pending.append((i, j + 1))
        if a and a == b:
            pending.append((i + 1, j + 1))
    return (len(one), len(other)) in seen


def _takes(wildcard: str, character: str) -> bool:
    return wildcard == _ANY or (wildcard == _NAME and character != "/")

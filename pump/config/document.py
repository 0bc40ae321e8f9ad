"""A settings file with all that it includes, as one table that is not yet validated."""

import fnmatch
import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from pump.config import loader
from pump.config.loader import Place
from pump.errors import SettingsError

LISTS = ("remote", "flow", "task", "set")  # what an included file may add to
DEEPEST = 32

_ABOUT = re.compile(r'(flow|task|set) "([^"]+)"')


class Definition(NamedTuple):
    """Where a flow, task, set or remote is written."""

    file: str  # as it is shown
    table: dict[str, Any]  # all of that file
    place: Place
    directory: Path  # what its relative paths start from


class SettingsDocument:
    """A settings file and the files that it includes. Raises SettingsError if the first cannot be read."""

    def __init__(self, file: str | os.PathLike[str]) -> None:
        self.file = str(file)
        self.path = Path(os.path.abspath(file))
        self.included: list[Path] = []
        self.entries: dict[str, list[Definition]] = {kind: [] for kind in LISTS}
        self.mistakes: list[str] = []
        self.unfilled: set[str] = set()  # the places that lack a variable, whose values mean nothing
        self.complete = True  # whether it has every flow, task and set that was meant
        self._patterns: list[tuple[Path, str]] = []
        self._seen = {os.path.realpath(file)}
        top = self._read(self.file)
        self.table: dict[str, Any] = {"state": f"{self.path.stem}.state", "plugins": "plugins"} | top
        self.table |= {kind: [] for kind in LISTS if kind in top}
        self._add(top, (self.file,))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SettingsDocument) and (self.path, self.included) == (
            other.path,
            other.included,
        )

    def __hash__(self) -> int:
        return hash(self.path)

    def path_of(self, key: str) -> Path:
        """The path that a top-level key names. Raise TypeError if its value is not text."""
        return Path(os.path.normpath(self.path.parent / os.path.expanduser(self.table[key])))

    def locate(self, place: Place) -> str:
        """A place in the whole table, in words that begin with the file that has it."""
        entries = self.entries.get(str(place[0]), []) if len(place) > 1 else []
        if entries and isinstance(place[1], int) and place[1] < len(entries):
            entry = entries[place[1]]
            return loader.locate(entry.file, entry.table, (*entry.place, *place[2:]))
        return loader.locate(self.file, self.table, place)

    def files_of(self, kind: str, name: str) -> list[str]:
        """The files that have a flow, task or set of this name."""
        pairs = zip(self.table.get(kind, ()), self.entries[kind], strict=True)
        return [entry.file for table, entry in pairs if isinstance(table, dict) and table.get("name") == name]

    def with_file(self, message: str) -> str:
        """Put the file before a message. If that begins with a flow, task or set, it is the one with that."""
        files = self.files_of(about[1], about[2]) if (about := _ABOUT.match(message)) else []
        return f"{files[0] if files else self.file}: {message}"

    def pattern_reaching(self, directory: Path) -> str | None:
        """The pattern of an `include` that could match a file below this directory, if there is one."""
        for base, pattern in self._patterns:
            whole = os.path.join(glob.escape(str(base)), pattern)
            real = os.path.realpath(os.path.join(base, pattern))
            for candidate, root in ((whole, directory), (real, directory.resolve())):
                if _reaches(Path(os.path.normpath(candidate)).parts, root.parts):
                    return pattern
        return None

    def _read(self, file: str) -> dict[str, Any]:
        def unset(place: Place, cause: str) -> None:
            self.unfilled.add(where := loader.locate(file, written, place))
            self.mistakes.append(f"{where}: {cause}")

        written = loader.parse(file)
        table: dict[str, Any] = loader.expand(written, unset)
        return table

    def _add(self, table: dict[str, Any], chain: tuple[str, ...]) -> None:
        """Take the tables of the last file of a chain of includes, and then of those that it includes."""
        file = chain[-1]
        directory = Path(os.path.abspath(file)).parent
        for kind in LISTS:
            for index, each in enumerate(_listed(table.get(kind, []))):
                moved = kind == "task" and directory != self.path.parent
                self.table.setdefault(kind, []).append(_run_from(directory, each) if moved else each)
                self.entries[kind].append(Definition(file, table, (kind, index), directory))
        for other in self._matches(table.get("include", []), chain):
            try:
                inner = self._read(other)
            except SettingsError as error:
                self._lacks(str(error))
                continue
            self.included.append(Path(os.path.abspath(other)))
            self.mistakes += [
                f'{other}: an included file has only flow, task, set, remote and include, not "{key}": '
                f"what is for the whole pump belongs in {self.file}"
                for key in inner
                if key not in (*LISTS, "include")
            ]
            self._add(inner, (*chain, other))

    def _matches(self, patterns: object, chain: tuple[str, ...]) -> Iterator[str]:
        """The files that are still to be read, each pattern's in order of name."""
        file, directory = chain[-1], os.path.dirname(chain[-1])
        for written in _listed(patterns):
            if not isinstance(written, str) or not written or "\0" in written:
                self._lacks(f'{file}: include: expected paths in quotes, such as ["feeds/*.toml"]')
                continue
            pattern = os.path.expanduser(written)
            self._patterns.append((Path(os.path.abspath(directory)), pattern))
            exact = os.path.isfile(os.path.join(directory, pattern))
            names = [pattern] if exact else glob.glob(pattern, root_dir=directory or None, recursive=True)
            found = sorted(os.path.normpath(os.path.join(directory, name)) for name in names)
            if not (files := [each for each in found if not os.path.isdir(each)]):
                hint = f': write "{written.rstrip("/")}/*.toml"' if found else ""
                self._lacks(f'{file}: include: "{written}" matches no file{hint}')
            for other in files:
                real = os.path.realpath(other)
                if exact and real in map(os.path.realpath, chain):  # a wildcard may well match its own file
                    self.mistakes.append(f"{file}: include: this is a cycle: {' -> '.join((*chain, other))}")
                elif len(chain) > DEEPEST:
                    self._lacks(f"{file}: include: files may be nested {DEEPEST} deep at most")
                elif real not in self._seen:
                    self._seen.add(real)
                    yield other

    def _lacks(self, mistake: str) -> None:
        self.mistakes.append(mistake)
        self.complete = False


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _run_from(directory: Path, task: Any) -> Any:
    """Have a command or script run in its own file's directory, as its arguments may be relative paths.

    A worker stays in the first file's directory, which the paths in its `config` start from.
    """
    if not isinstance(task, dict) or "host" in task:
        return task
    paths = {"cwd": task.get("cwd", "." if task.keys() & {"command", "script"} else None)}
    if os.sep in str(task.get("python")):
        paths["python"] = task["python"]
    return task | {
        key: os.path.normpath(directory / os.path.expanduser(path))
        for key, path in paths.items()
        if path and isinstance(path, str)
    }


def _reaches(pattern: tuple[str, ...], directory: tuple[str, ...]) -> bool:
    for wanted, name in zip(pattern, directory, strict=False):
        if wanted == "**":
            return True
        if wanted != name and not fnmatch.fnmatchcase(name, wanted):
            return False
    return len(pattern) > len(directory)

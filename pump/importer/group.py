"""Several configurations, or a whole tree of them, as the settings of one pump."""

import contextlib
import os
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from pump.config.quantities import parse_duration
from pump.errors import SettingsError
from pump.importer import notes
from pump.importer.convert import Conversion, check_remotes, convert_flows, flow_name
from pump.importer.deletions import conflict, in_subdirectory, keep_removals_apart
from pump.importer.logins import Logins
from pump.importer.options import FOLDERS
from pump.importer.reader import SHARED_FILES, Sr3Config, read
from pump.importer.validation import unset_variables
from pump.importer.writer import Table, comment, table_lines

MAIN = "pump"  # the name of the file that includes the others


def configurations(paths: Sequence[Path]) -> list[Path]:
    """List the files that are named, and those of each tree or component's directory that is."""
    found: dict[str, Path] = {}
    for path in paths:
        files = [path] if not path.is_dir() else list(_below(path))
        if not files:
            raise SettingsError(f"{path}: there is no .conf file here, or in a directory such as subscribe")
        for file in files:
            if len(paths) == 1 or not _is_shared(file):  # as in `pump import *.conf`
                found.setdefault(os.path.abspath(file), file)
    return list(found.values())


def _below(directory: Path) -> Iterator[Path]:
    for folder in directory, *(directory / name for name in FOLDERS):
        yield from (file for file in sorted(folder.glob("[!.]*.conf")) if not _is_shared(file))


def _is_shared(file: Path) -> bool:
    """Whether it is read with other configurations, as version 2's subscribe.conf is, and is none itself."""
    for_component = file.stem in FOLDERS and (file.parent / file.stem).is_dir()
    return file.name in SHARED_FILES or file.suffix == ".inc" or for_component


class Group:
    """The flows of several configurations. One that cannot be converted, or cannot run, holds up no other.

    `folder` is where the settings will be.
    """

    def __init__(
        self, files: Sequence[Path], component: str | None, version: int | None, folder: Path
    ) -> None:
        self.logins = Logins(broker_files=True)
        self.ready: dict[str, Conversion] = {}
        self.left_out: list[str] = []  # for each other one that Sarracenia would run, its file and the cause
        self._folder = Path(os.path.abspath(folder))
        self._all: dict[str, Conversion] = {}
        self._names = {MAIN}
        configs = []
        for file in files:
            with self._leaving_out(file):
                configs.append(read(file, component, version))
        stems = Counter([MAIN, *(flow_name(config.file).lower() for config in configs)])
        for config in configs:
            name = flow_name(config.file)
            with self._leaving_out(config.file):
                self._convert(config, f"{config.component}-{name}"[:64] if stems[name.lower()] > 1 else name)
        if not self._all:
            raise SettingsError("\n".join(self.left_out) or "none of these files is a configuration")
        # Those that discard come last: they can make room, and their files matter least.
        for name, conversion in sorted(self._all.items(), key=lambda each: _discards(each[1])):
            if not conversion.config.is_disabled:
                with self._leaving_out(conversion.config.file):
                    self.ready[name] = self._all[name] = self._fitted(conversion)
        self.ready = {name: each for name, each in self._all.items() if name in self.ready}
        keep_removals_apart((each.config, each.tables, each.models) for each in self.ready.values())
        check_remotes(self.logins, configs[0].home / "credentials.conf")

    @contextlib.contextmanager
    def _leaving_out(self, file: Path) -> Iterator[None]:
        try:
            yield
        except SettingsError as error:
            self.left_out.append(str(error) if str(file) in str(error) else f"{file}: {error}")

    def _free(self, name: str) -> str:
        """Names become file names too, so they must differ by more than their case."""
        numbered = (f"{name[:58]}-{number}" for number in range(2, len(self._names) + 3))
        name = next(each for each in (name, *numbered) if each.lower() not in self._names)
        self._names.add(name.lower())
        return name

    def _convert(self, config: Sr3Config, name: str) -> None:
        name = self._free(name)
        tables = convert_flows(config, self.logins, name, f"outgoing/{name}")
        for table in tables[1:]:
            table["name"] = self._free(table["name"])
        self._all[name] = Conversion(config, tables, self._folder)

    def _fitted(self, conversion: Conversion) -> Conversion:
        """Return it as it can run beside those that are ready. Raise SettingsError if it cannot."""
        config = conversion.config
        if config.missing:
            raise SettingsError(notes.with_path(config.missing[0]))
        for need in *config.needs, *unset_variables("\n".join(table_lines({"flow": conversion.tables}))):
            raise SettingsError(need)
        for root in (root for flow in conversion.flows for root in flow.roots):
            if self._folder.is_relative_to(root):
                raise SettingsError(f"a feed could overwrite the settings through {root}: put them elsewhere")
        others = [flow for each in self.ready.values() for flow in each.flows]
        if not (cause := conflict(conversion.flows, others)):
            return conversion
        if _discards(conversion):
            moved = Conversion(config, list(map(in_subdirectory, conversion.tables)), self._folder)
            if not conflict(moved.flows, others):
                config.note(
                    "its files go into a subdirectory, so that `discard` cannot delete another flow's"
                )
                return moved
        raise SettingsError(cause)

    def text(self) -> str:
        """Return one settings file with every flow that can run."""
        return "\n".join([self._main(self._top(), self.logins.notes()), *map(_part, self.ready.values())])

    def files(self, password_files: Collection[str]) -> dict[str, str]:
        """Return a file for each configuration, and last the one that includes those that can run.

        `password_files` are those that will be written beside them.
        """
        top = {"include": tuple(f"{name}.toml" for name in self.ready)} | self._top()
        waiting = ", ".join(f"{name}.toml" for name in self._all if name not in self.ready)
        more = [f"when they are fit to run, add these to `include`: {waiting}"] if waiting else []
        parts = {f"{name}.toml": _part(each) for name, each in self._all.items()}
        return parts | {f"{MAIN}.toml": self._main(top, more + self.logins.notes(password_files))}

    def _top(self) -> Table:
        every = self._all.values()
        plugins = next(filter(None, (each.plugins for each in every)), None)
        for each in every:
            if each.plugins not in (None, plugins):
                each.config.note(f"copy its callbacks from {each.plugins} to {plugins}")
        periods = filter(None, [each.housekeeping for each in every])
        return {
            "plugins": plugins,
            "housekeeping": min(periods, key=parse_duration, default=None),
            "remote": self.logins.remotes,
        }

    def _main(self, top: Table, to_do: list[str]) -> str:
        body = "\n".join(table_lines(top)).lstrip()
        disabled = [str(each.config.file) for each in self._all.values() if each.config.is_disabled]
        lines = [
            *comment("Imported from Sarracenia. The notes on each configuration are above its flows."),
            *notes.section("Left out:", self.left_out),
            *notes.section("Left out, since Sarracenia has them disabled:", disabled),
            *notes.section(notes.TO_DO, to_do + unset_variables(body)),
        ]
        return "\n".join([*lines, *(("", body) if body else ()), ""])


def _discards(conversion: Conversion) -> bool:
    """Whether it deletes each file that it downloads, and sends none, so that their place matters little."""
    return any(flow.discard and not flow.send for flow in conversion.flows)


def _part(conversion: Conversion) -> str:
    return conversion.text({"flow": conversion.tables})

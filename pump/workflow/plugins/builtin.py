"""The plugins that come with pump."""

import contextlib
import os
import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pump.workflow.plugins.options import OPTIONS, option_mistakes
from pump.workflow.workers import channel

Options = Mapping[str, Any]


def _refuses(plugin: str, options: Options) -> bool:
    """Tell of options that are wrong."""
    if mistakes := list(option_mistakes(OPTIONS[plugin], options)):
        print("; ".join(mistakes))
    return bool(mistakes)


class FileRename:
    """Renames each file within its directory: `Pattern` becomes `Replacement`; `FilePrefix`, `FileSuffix`."""

    def process(
        self,
        base_path: str,
        aoi: str,
        processor: str,
        task: str,
        options: Options,
        args: list[str],
        files: list[str] | None,
    ) -> int:
        if _refuses("rename", options):
            return 2
        for file in map(Path, files or ()):
            name = file.name
            if "Pattern" in options:
                name = re.sub(options["Pattern"], options.get("Replacement", ""), name)
            name = f"{options.get('FilePrefix', '')}{name}{options.get('FileSuffix', '')}"
            if len(files or ()) > 1 and not file.exists():  # an earlier attempt has got this far
                continue
            file.replace(file.with_name(name))
            print(f"renamed {file} to {name}")
        return 0


class DataCleaner:
    """Deletes the files older than `max_age` that nothing needs, and directories that this empties."""

    def __init__(self, pump: channel.WorkerChannel) -> None:
        self._pump = pump

    def process(
        self,
        base_path: str,
        aoi: str,
        processor: str,
        task: str,
        options: Options,
        args: list[str],
        files: list[str] | None,
    ) -> int:
        from pump.config.quantities import parse_duration
        from pump.fs.deletion import plain_file, remove_empty_directories

        if _refuses("cleanup", options):
            return 2
        before, deleted = time.time() - max(map(parse_duration, options.values())), 0
        for path, stamp in self._pump.ask(channel.EXPIRED, before=before).items():
            with contextlib.suppress(FileNotFoundError):
                if plain_file(path) == stamp:  # else a new version has landed meanwhile
                    os.unlink(path)
                    deleted += 1
                    remove_empty_directories(base_path, os.path.dirname(path))
        print(f"deleted {deleted:,} of {len(files or ()):,} files")
        return 0


BUILT_IN = {
    "rename": FileRename,
    "rename:FileRename": FileRename,
    "cleanup": DataCleaner,
    "cleanup:DataCleaner": DataCleaner,
}

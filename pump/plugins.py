"""Importing users' code, from the plugins folder too."""

import importlib
import operator
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pump.errors import SettingsError, explain


@contextmanager
def importable(folder: Path | None) -> Iterator[None]:
    """Let the folder's modules be imported during the block."""
    if folder is None:
        yield
        return
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.path.remove(str(folder))


def find(spec: str) -> object:
    """What `module:name`, or just `module`, stands for. Raise SettingsError."""
    module_name, _, name = spec.partition(":")
    try:
        module = importlib.import_module(module_name)
    except (Exception, SystemExit) as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        ours = "importlib" in place.filename or place.filename == __file__
        where = "" if ours else f" ({place.filename}, line {place.lineno})"
        raise SettingsError(f'cannot import "{module_name}": {explain(error)}{where}') from None
    try:
        return operator.attrgetter(name)(module) if name else module
    except AttributeError:
        raise SettingsError(f'the module "{module_name}" ({module.__file__}) has no "{name}"') from None

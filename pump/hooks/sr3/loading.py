"""Finding an sr3 callback by its name."""

import importlib.util

from pump.errors import SettingsError
from pump.plugins import find

PACKAGE = "sarracenia.flowcb"


def module_and_class(name: str) -> tuple[str, str]:
    """Read a callback's name as sr3 does: `a.b.C` is a class, and `a.b` means `a.b.B`."""
    module, _, last = name.replace(":", ".").rpartition(".")
    if not module or last[:1].islower():
        module, last = ".".join(filter(None, (module, last))), last.capitalize()
    return module, last


def find_callback(name: str) -> type:
    """Import a callback, or else sr3's own of that name. Raise SettingsError."""
    module, last = module_and_class(name)
    if not _exists(module) and _exists(f"{PACKAGE}.{module}"):
        module = f"{PACKAGE}.{module}"
    try:
        found = find(f"{module}:{last}")
    except SettingsError as error:
        hint = "" if _exists("sarracenia") else "; if it needs sr3, install metpx-sr3 beside pump"
        raise SettingsError(f'the sr3 callback "{name}": {error}{hint}') from None
    if not isinstance(found, type):
        raise SettingsError(f'the sr3 callback "{name}" is not a class: write "module.Class"')
    return found


def _exists(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except (Exception, SystemExit):  # from a package above it, which `find` will report
        return False


def derives_from_flowcb(hook: type) -> bool:
    return any(base.__name__ == "FlowCB" for base in hook.__mro__)

"""Finding an sr3 callback by its name, and telling whether pump can run it."""

import importlib.util
from collections.abc import Iterator

from pump.errors import SettingsError
from pump.hooks.protocol import METHODS
from pump.plugins import find

_BUILT_IN = "sarracenia.flowcb"
_SOURCE = "pump gets its announcements from a [[flow.source]]"
# Entry points that take the place of a part of sr3 itself, and what does that job in pump.
REFUSED_METHODS = {
    "gather": _SOURCE,
    "poll": _SOURCE,
    "do_poll": _SOURCE,
    "ack": "pump acknowledges a message once it is in the journal",
    "after_gather": "nothing runs before the masks, so use after_accept",
    "destfn": "use a mask's filename, or set new_file in after_accept",
    "download": "pump downloads by itself",
    "send": "use a [[flow.send]]",
    "post": "use a [[flow.publish]]",
    "report": "pump sends no reports",
}
# Those of sr3's own callbacks that work on its internals.
_REFUSED_MODULES = {
    "nodupe": 'use the flow\'s "duplicates"',
    "retry": "pump retries by itself",
    "housekeeping": "it would restart pump's process",
    "v2wrapper": "version 2 plugins must be rewritten as hooks",
}


def module_and_class(name: str) -> tuple[str, str]:
    """Read a callback's name as sr3 does: `a.b.C` is a class, and `a.b` means `a.b.B`."""
    module, _, last = name.replace(":", ".").rpartition(".")
    if not module or last[:1].islower():
        module, last = ".".join(filter(None, (module, last))), last.capitalize()
    return module, last


def find_callback(name: str) -> type:
    """Import a callback, or else sr3's own of that name. Raise SettingsError."""
    module, last = module_and_class(name)
    if not _exists(module) and _exists(f"{_BUILT_IN}.{module}"):
        module = f"{_BUILT_IN}.{module}"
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


def refusals(callback: type) -> Iterator[str]:
    """Say what there is in a callback that pump cannot honour."""
    for module, reason in _REFUSED_MODULES.items():
        if f"{callback.__module__}.".startswith(f"{_BUILT_IN}.{module}."):
            yield f"works only within sr3: {reason}"
            return
    refused = [name for name in REFUSED_METHODS if callable(getattr(callback, name, None))]
    for name in refused:
        yield f'has the entry point "{name}", which pump cannot call: {REFUSED_METHODS[name]}'
    if not (refused or any(callable(getattr(callback, name, None)) for name in METHODS)):
        yield f"has none of these entry points: {', '.join(METHODS)}"

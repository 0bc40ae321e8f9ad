"""What an sr3 callback may need that pump does not have. None of the callback's code is run to tell."""

import dis
import inspect
import itertools
from collections.abc import Collection, Iterator
from types import CodeType

from pump.hooks.protocol import METHODS
from pump.hooks.sr3.loading import PACKAGE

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
# Those of sr3's own callbacks that work on its internals, or that fail on every message there too.
_REFUSED_MODULES = {
    "nodupe": 'use the flow\'s "duplicates"',
    "retry": "pump retries by itself",
    "housekeeping": "it would restart pump's process",
    "v2wrapper": "version 2 plugins must be rewritten as hooks",
    "accept.distbydir": "pump does not split an exchange",
    "accept.downloadbaseurl": "set retrievePath in a callback of your own",
}
# Parts of sr3's options object, and methods of its messages.
_REFUSED_OPTIONS = {
    "credentials": 'give the secret in the hook\'s options, as "${NAME}"',
    "masks": "let the flow's masks choose",
    "variableExpansion": "use a template in directory or filename",
    "publishers": "read post_broker, post_baseUrl and post_baseDir",
    "subscriptions": "read broker, exchange and queueName",
}
_REFUSED_CALLS = {
    **dict.fromkeys(("fromFileData", "fromFileInfo"), "a callback cannot make messages"),
    "new_pathWrite": "write to new_dir and new_file",
    "putContentInline": "set inline in [[flow.publish]]",
}


def refusals(callback: type, given: Collection[str]) -> Iterator[str]:
    """Say what there is in a callback that pump cannot honour. `given` names the options that it gets."""
    if reason := refused_module(callback.__module__):
        yield f"works only within sr3: {reason}"
        return
    refused = [name for name in REFUSED_METHODS if _is_needed(getattr(callback, name, None))]
    for name in refused:
        yield f'has the entry point "{name}", which pump cannot call: {REFUSED_METHODS[name]}'
    if not (refused or any(callable(getattr(callback, name, None)) for name in METHODS)):
        yield f"has none of these entry points: {', '.join(METHODS)}"
    for _, member in inspect.getmembers_static(callback, inspect.isfunction):
        yield from refused_uses(member.__code__, given)


def refused_module(module: str) -> str | None:
    """Return what to do instead, if this is one of sr3's own callbacks that pump does not run."""
    found = (why for name, why in _REFUSED_MODULES.items() if f"{module}.".startswith(f"{PACKAGE}.{name}."))
    return next(found, None)


def _is_needed(method: object) -> bool:
    """sr3's `log` has nearly every entry point, but only to report that it was called."""
    return callable(method) and getattr(method, "__module__", "") != f"{PACKAGE}.log"


def refused_uses(code: CodeType, given: Collection[str] = ()) -> Iterator[str]:
    """Say which parts of sr3 this code uses that pump lacks, as in `self.o.masks`."""
    loaded = (each.argval for each in dis.get_instructions(code) if each.opname.startswith("LOAD_"))
    for owner, name in itertools.pairwise(loaded):
        # A name that is there as text too is probably looked for first, with `hasattr`.
        if not isinstance(name, str) or name in given or name in code.co_consts:
            continue
        if reason := _REFUSED_CALLS.get(name) or (owner in ("o", "options") and _REFUSED_OPTIONS.get(name)):
            yield f'uses sr3\'s "{name}", which pump does not have: {reason}'
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from refused_uses(inner, given)

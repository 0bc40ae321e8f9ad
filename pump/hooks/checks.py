"""Finding the hooks that settings name, and the mistakes that can be seen in them before they start."""

import difflib
import inspect
import types
from collections.abc import Iterator, Mapping

from pump.config.flow import Flow
from pump.config.hooks import HookSettings
from pump.config.types import suggest
from pump.errors import SettingsError
from pump.hooks.protocol import ITEM_METHODS, METHODS, method_of
from pump.hooks.sr3 import loading
from pump.hooks.sr3.refusals import refusals
from pump.plugins import find

_LIKENESS = 0.85  # `on_strat` is this much like `on_start`, and `on_setup` is not like `on_stop`
_BY_NAME = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


def hook_mistakes(flow: Flow) -> list[str]:
    """Return every mistake in a flow's hooks. They are imported, but none is made or called."""
    mistakes = []
    for settings in map(HookSettings.of, flow.hooks):
        try:
            found = _import(settings)
        except SettingsError as error:
            mistakes.append(str(error))
        else:
            mistakes += _mistakes(found, settings)
    return list(dict.fromkeys(mistakes))


def find_hook(entry: str | HookSettings) -> object:
    """Return the class or object that an entry of `hooks` stands for, checked but not yet made."""
    settings = HookSettings.of(entry)
    found = _import(settings)
    if mistakes := _mistakes(found, settings):
        raise SettingsError("; ".join(mistakes))
    return found


def check_hook(hook: object, name: str) -> None:
    """Raise SettingsError if a hook that an application has passed to `Pump` has mistakes."""
    if mistakes := _mistakes(hook, HookSettings.of(name)):
        raise SettingsError("; ".join(mistakes))


def _import(settings: HookSettings) -> object:
    if settings.sr3:
        return loading.find_callback(settings.sr3)
    return find(settings.name)


def _mistakes(hook: object, settings: HookSettings) -> list[str]:
    if settings.sr3:
        assert isinstance(hook, type)
        mistakes = [
            *dict.fromkeys(refusals(hook, settings.options)),
            *_misspelt_methods(hook),
            *_callback_constructor(hook),
        ]
        return [f'the sr3 callback "{settings.sr3}" {mistake}' for mistake in mistakes]
    if isinstance(hook, type) and _is_callback(hook, settings.options):
        table = f'{{ sr3 = "{hook.__module__}.{hook.__name__}" }}'
        mistakes = [f"wants sr3's options object: if it is an sr3 callback, write {table}"]
        if not loading.derives_from_flowcb(hook):
            mistakes[0] += "; a hook takes its options as keyword arguments"
    else:
        mistakes = [*_misspelt_methods(hook), *_wrong_options(hook, settings.options)]
        if not any(method_of(hook, method) for method in METHODS):
            mistakes.insert(0, f"has none of these methods: {', '.join(METHODS)}")
    return [f'the hook "{settings.name}" {mistake}' for mistake in mistakes]


def _parameters(hook: type) -> list[inspect.Parameter] | None:
    """Return the parameters of a class's constructor, or None if there is no telling."""
    if inspect.isfunction(hook.__new__) or inspect.isfunction(type(hook).__call__):
        return None
    # A Protocol, such as `Hook`, gives its classes an `__init__` that takes anything.
    own = (vars(base).get("__init__") for base in hook.__mro__[:-1])
    init = next((each for each in own if each and getattr(each, "__module__", "") != "typing"), None)
    if init is None:
        return []
    if not inspect.isfunction(init):
        return None
    return list(inspect.signature(init, follow_wrapped=False).parameters.values())


def _required(hook: type) -> list[str]:
    """Return the names of the arguments that a class cannot be made without."""
    return [
        each.name
        for each in (_parameters(hook) or [])[1:]
        if each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]


def _is_callback(hook: type, options: Mapping[str, object]) -> bool:
    required = _required(hook)
    if any(name in options for name in required):
        return False
    return required == ["options"] or (len(required) == 1 and loading.derives_from_flowcb(hook))


def _callback_constructor(callback: type) -> Iterator[str]:
    if (parameters := _parameters(callback)) is not None:
        try:
            inspect.Signature(parameters).bind("self", "options")
        except TypeError:
            yield "must take sr3's options as its one argument: def __init__(self, options)"


def _wrong_options(hook: object, options: Mapping[str, object]) -> Iterator[str]:
    if not isinstance(hook, type):
        if options:
            yield "is not a class, so it cannot take options"
        return
    if (parameters := _parameters(hook)) is None:
        return
    known = [each.name for each in parameters[1:] if each.kind in _BY_NAME]
    if not any(each.kind is each.VAR_KEYWORD for each in parameters):
        for name in options:
            if name not in known:
                takes = f" (it takes {', '.join(known) or 'none'})"
                yield f'has no option "{name}"{suggest(name, known) or takes}'
    for name in _required(hook):
        if name not in options:
            yield f'needs the option "{name}": write {{ use = "...", options = {{ {name} = ... }} }}'


def _misspelt_methods(hook: object) -> Iterator[str]:
    """Find the methods that nothing calls, and that look like one that the hook lacks."""
    members = dict(inspect.getmembers_static(hook))
    lacking = [name for name in METHODS if not method_of(hook, name)]
    for name, member in members.items():
        if name.startswith("_") or name in METHODS or not inspect.isfunction(member):
            continue
        for meant in difflib.get_close_matches(name.lower(), lacking, n=1, cutoff=_LIKENESS):
            arguments = (meant in ITEM_METHODS) + (not inspect.ismodule(hook))
            if _takes(member, arguments) and not any(_mentions(each, name) for each in members.values()):
                yield f'has a method "{name}", which is never called (did you mean "{meant}"?)'


def _takes(function: types.FunctionType, count: int) -> bool:
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    return True


def _mentions(member: object, name: str) -> bool:
    """Whether a function, or one that it wraps or holds, uses this name."""
    if isinstance(member, types.CodeType):
        return name in member.co_names or any(_mentions(each, name) for each in member.co_consts)
    if isinstance(member, property):
        return _mentions(member.fget, name)
    if isinstance(member, staticmethod | classmethod):
        return _mentions(member.__func__, name)
    if inspect.isfunction(member):
        return _mentions(member.__code__, name) or _mentions(vars(member).get("__wrapped__"), name)
    return isinstance(member, str) and member == name

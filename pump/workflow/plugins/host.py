"""The process in which a plugin runs. With an argument, it only tries to import plugins and workers."""

import importlib.util
import json
import sys
from typing import Any

from pump.errors import SettingsError
from pump.plugins import find
from pump.workflow.plugins.builtin import BUILT_IN, DataCleaner
from pump.workflow.workers import channel

ENTRY_POINTS = "pump.plugins"


def find_plugin(spec: str) -> Any:
    """The user's own module, or an entry point, comes before a built-in plugin of the same name."""
    module, colon, _ = spec.partition(":")
    if not colon:
        from importlib.metadata import entry_points

        for entry in entry_points(group=ENTRY_POINTS, name=spec):
            return _with_process(spec, find(f"{entry.module}:{entry.attr}"))
    if spec in BUILT_IN and not (colon and importlib.util.find_spec(module)):
        return BUILT_IN[spec]
    if not colon:
        raise SettingsError(
            f'there is no plugin "{spec}": give "module:Class", an entry point in "{ENTRY_POINTS}", '
            '"rename" or "cleanup"'
        )
    return _with_process(spec, find(spec))


def _with_process(spec: str, plugin: object) -> object:
    if not (isinstance(plugin, type) and callable(getattr(plugin, "process", None))):
        raise SettingsError(f'the plugin "{spec}" must be a class with a process method')
    return plugin


def _try_imports(tasks: list[tuple[str, str | None, str]]) -> None:
    failed = False
    for name, worker, plugin in tasks:
        try:
            find(worker) if worker else find_plugin(plugin)
        except SettingsError as error:
            print(f'\ntask "{name}": {" ".join(str(error).splitlines())}', file=sys.stderr)
            failed = True
    sys.exit(failed)


def _process() -> None:
    pump = channel.WorkerChannel.inherited()
    assert pump
    init_message = pump.ask(channel.HELLO)
    try:
        plugin = find_plugin(init_message["plugin"])
        code = (plugin(pump) if issubclass(plugin, DataCleaner) else plugin()).process(
            *init_message["arguments"]
        )
    except SystemExit as exit:
        code = exit.code or 0
    # The code goes by the link: as an exit status, 256 would be 0, and an exception would pass for 1.
    if not isinstance(code, int) or isinstance(code, bool):
        sys.exit(f"process returned {code!r}, which is not an exit code")
    pump.ask(channel.END, code=int(code))
    pump.close()


def main() -> None:
    _try_imports(json.loads(sys.argv[1])) if sys.argv[1:] else _process()


if __name__ == "__main__":
    main()

"""The command line. Exit codes: 0 success, 1 the work failed, 2 the settings or the arguments are wrong."""

import importlib
from typing import Any

import click

from pump.errors import PumpError, SettingsError, printable

# A command's module is imported only when it is used.
_COMMANDS = {
    "run": "run:run",
    "fetch": "fetch:fetch",
    "demo": "demo:demo",
    "console": "console:console",
    "audit": "console:audit",
    "check": "check:check",
    "post": "post:post",
    "retry": "retry:retry",
    "status": "status:status",
    "top": "status:top",
    "why": "history:why",
    "replay": "history:replay",
    "tap": "tap:tap",
    "pause": "steer:pause",
    "resume": "steer:resume",
    "drain": "steer:drain",
    "task": "tasks:task",
    "runs": "runs:runs",
    "backfill": "backfill:backfill",
    "worker": "worker:worker",
    "sets": "sets:sets",
    "checklist": "tasks:checklist",
    "import": "importing:import_command",
}


class _Main(click.Group):
    """The `pump` command, which imports each subcommand only when it is used."""

    def list_commands(self, context: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, context: click.Context, name: str) -> click.Command | None:
        if name not in _COMMANDS:
            return None
        module, _, attribute = _COMMANDS[name].partition(":")
        command: click.Command = getattr(importlib.import_module(f"{__name__}.{module}"), attribute)
        return command

    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except PumpError as error:
            click.echo("\n".join(map(printable, str(error).split("\n"))), err=True)
            context.exit(2 if isinstance(error, SettingsError) else 1)


@click.group(cls=_Main, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="pump-flow", prog_name="pump")
def main() -> None:
    """Pump announced files: filter, download, verify, process and announce them onward.

    Start with `pump demo`.
    """

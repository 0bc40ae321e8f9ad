"""The command line. Exit codes: 0 success, 1 the work failed, 2 the settings or the arguments are wrong."""

import functools
import gc
import importlib
from types import ModuleType
from typing import TYPE_CHECKING, Any

import click

from pump.errors import PumpError, SettingsError, printable

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

# A command's module is imported only when it is used, so the list of commands has its own summaries.
_COMMANDS = {
    "demo": ("demo:demo", "Run the whole main job, with no server and no network."),
    "init": ("init:init", "Write a first settings file from a preset."),
    "import": ("importing:import_command", "Make settings from those of sr3 or DES."),
    "check": ("check:check", "Validate the settings, and try a URL, a message or the servers."),
    "schema": ("schema:schema", "Print the JSON Schema of a settings file, for editors."),
    "run": ("run:run", "Run every flow and task, until SIGTERM or Ctrl-C."),
    "fetch": ("fetch:fetch", "Download files now, with no settings file."),
    "post": ("post:post", "Announce local files."),
    "backfill": ("backfill:backfill", "Make up for past days of a schedule, a set or a task."),
    "status": ("status:status", "Show how each flow is doing."),
    "top": ("status:top", "Keep the status on the screen."),
    "console": ("console:console", "Print a link that logs you in to the web console."),
    "why": ("history:why", "Tell what became of a file."),
    "tap": ("tap:tap", "Show live announcements, and what the masks say of them."),
    "retry": ("retry:retry", "See and steer the waiting and dead items and jobs."),
    "replay": ("history:replay", "Take a delivered file through its steps again."),
    "keep": ("keep:keep", "Delete the files whose time is up, or show which they are."),
    "pause": ("steer:pause", "Pause a flow, an origin, or every flow."),
    "resume": ("steer:resume", "Resume what is paused."),
    "drain": ("steer:drain", "Have the running pump finish its backlog and exit."),
    "audit": ("console:audit", "Show who has done what."),
    "task": ("tasks:task", "Run, steer and see the jobs of tasks."),
    "runs": ("runs:runs", "Show every set and task for a key."),
    "sets": ("sets:sets", "Show the open and the latest sets, and what they lack."),
    "worker": ("worker:worker", "Start a worker by hand; the chain goes on."),
    "checklist": ("checklist:checklist", "Show what the workers have reported."),
}


@functools.cache
def _imported(module: str) -> ModuleType:
    """Spare the garbage collector what imports make, now and at the exit: none of it is garbage."""
    gc.disable()
    try:
        return importlib.import_module(f"{__name__}.{module}")
    finally:
        gc.freeze()
        gc.set_threshold(20_000)  # each file makes many short-lived objects, and more imports follow
        gc.enable()


class _Main(click.Group):
    """The `pump` command, which imports each subcommand only when it is used."""

    def list_commands(self, context: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, context: click.Context, name: str) -> click.Command | None:
        if name not in _COMMANDS:
            return None
        module, _, attribute = _COMMANDS[name][0].partition(":")
        command: click.Command = getattr(_imported(module), attribute)
        return command

    def resolve_command(
        self, context: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _COMMANDS and not context.resilient_parsing:
            import difflib

            for nearest in difflib.get_close_matches(args[0].lower(), _COMMANDS, n=1):
                context.fail(f"No such command {args[0]!r}. Did you mean {nearest!r}?")
        return super().resolve_command(context, args)

    def format_commands(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in _COMMANDS.items()])

    def shell_complete(self, context: click.Context, start: str) -> list["CompletionItem"]:
        from click.shell_completion import CompletionItem

        names = [name for name in _COMMANDS if name.startswith(start)]
        options = click.Command.shell_complete(self, context, start)
        return [*(CompletionItem(name, help=_COMMANDS[name][1]) for name in names), *options]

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

    Start with `pump demo`, and then `pump init`.
    """

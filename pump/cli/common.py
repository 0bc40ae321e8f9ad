"""What the commands share: the settings argument, and output for people or for programs."""

from collections.abc import Iterable, Sequence

import click
import msgspec

from pump.errors import printable


def _load(context: click.Context, _parameter: click.Parameter, file: str) -> object:
    from pump.config.settings import Settings  # `pump status` and `pump init` do without pydantic

    return None if context.resilient_parsing else Settings.load(file)  # it is so for shell completion


_FILE = click.Path(readable=False)  # so that shells complete it. Its reader tells what is wrong with it
file_argument = click.argument("file", metavar="SETTINGS", type=_FILE)
settings_argument = click.argument("settings", metavar="SETTINGS", type=_FILE, callback=_load)
flow_option = click.option("--flow", metavar="NAME", help="Only this flow.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def parse_pairs(words: tuple[str, ...]) -> dict[str, str]:
    for word in words:
        if "=" not in word:
            raise click.BadParameter(
                f'"{printable(word)}" is not of the form FIELD=VALUE, as in date=20250131'
            )
    return {word.partition("=")[0]: word.partition("=")[2] for word in words}


def print_json(value: object) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(value)))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Plain columns that nothing wraps or cuts, so that they can be searched. Text from a feed stays text."""
    lines = [[h.upper() for h in headings], *([printable(str(cell)) for cell in row] for row in rows)]
    widths = [min(60, max(map(len, column))) for column in zip(*lines, strict=True)]
    for line in lines:
        click.echo("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())

"""`pump import`."""

from pathlib import Path

import click

from pump.importer import COMPONENTS, convert


@click.command("import")
@click.argument("config", type=click.Path(path_type=Path))
@click.option(
    "--component",
    type=click.Choice(list(COMPONENTS), case_sensitive=False),
    help="What sr3 ran it as. Default: the name of its directory.",
)
def import_command(config: Path, component: str | None) -> None:
    """Print settings that do what an sr3 configuration does."""
    click.echo(convert(config, component).encode(), nl=False)  # TOML is UTF-8, whatever the locale

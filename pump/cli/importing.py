"""`pump import`."""

from pathlib import Path

import click

from pump.importer import COMPONENTS, convert, des


@click.command("import")
@click.argument("config", type=click.Path(path_type=Path))
@click.option(
    "--component",
    type=click.Choice(list(COMPONENTS), case_sensitive=False),
    help="What sr3 ran it as. Default: the name of its directory.",
)
@click.option(
    "--base-path", metavar="DIR", help="For a DES file: the BASE_PATH of its DistributionServer.ini."
)
def import_command(config: Path, component: str | None, base_path: str | None) -> None:
    """Print settings that do what an sr3 configuration does, or the tasks in a DES file (.xml)."""
    text = des.convert(config, base_path) if des.is_xml(config) else convert(config, component)
    click.echo(text.encode(), nl=False)  # TOML is UTF-8, whatever the locale

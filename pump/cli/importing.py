"""`pump import`."""

from pathlib import Path

import click

from pump.errors import PumpError
from pump.importer import COMPONENTS, convert, des


@click.command("import")
@click.argument("configs", metavar="CONFIG...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option(
    "--component",
    type=click.Choice(list(COMPONENTS), case_sensitive=False),
    help="What sr3 ran it as. Default: the name of its directory.",
)
@click.option(
    "--base-path", metavar="DIR", help="For a DES file: the BASE_PATH of its DistributionServer.ini."
)
@click.option(
    "--to",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Write a settings file for each CONFIG here, and print none.",
)
def import_command(
    configs: tuple[Path, ...], component: str | None, base_path: str | None, folder: Path | None
) -> None:
    """Print settings that do what an sr3 configuration does, or the tasks in a DES file (.xml)."""
    if len(configs) > 1 and not folder:
        raise click.UsageError("several files need --to DIR")
    texts = [
        des.convert(each, base_path) if des.is_xml(each) else convert(each, component) for each in configs
    ]
    if not folder:
        return click.echo(texts[0].encode(), nl=False)  # TOML is UTF-8, whatever the locale
    files = [folder / f"{each.stem}.toml" for each in configs]
    for file in files:
        if files.count(file) > 1 or file.exists():
            raise PumpError(f"{file} would be overwritten, so nothing was written")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for file, text in zip(files, texts, strict=True):
            file.write_text(text, encoding="utf-8")
            click.echo(f"Wrote {file}: its top says what is left to do.")
    except OSError as error:
        raise PumpError(f"cannot write to {folder}: {error.strerror}") from None
    return None

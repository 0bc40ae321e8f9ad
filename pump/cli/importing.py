"""`pump import`."""

import os
from pathlib import Path

import click

from pump.errors import PumpError, printable
from pump.importer import COMPONENTS, Group, configurations, convert, des


@click.command("import")
@click.argument("paths", metavar="CONFIG...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option(
    "--component",
    type=click.Choice(list(COMPONENTS), case_sensitive=False),
    help="What Sarracenia ran it as. Default: the name of its directory.",
)
@click.option(
    "--v2/--v3",
    "is_v2",
    default=None,
    help="Whose defaults apply. Default: version 2's in its tree, or if the file names one of its programs.",
)
@click.option(
    "--to",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Print nothing, but write a file for each CONFIG here, and a pump.toml that includes them.",
)
@click.option(
    "--copy-passwords", is_flag=True, help="With --to: also write the password files, for you alone."
)
@click.option("--base-path", metavar="DIR", help="For a DES file: the BASE_PATH in its .ini file.")
def import_command(
    paths: tuple[Path, ...],
    component: str | None,
    is_v2: bool | None,
    folder: Path | None,
    copy_passwords: bool,
    base_path: str | None,
) -> None:
    """Print settings that do what Sarracenia configurations do, or the tasks in a DES file (.xml).

    A CONFIG may be a whole tree, such as ~/.config/sr3. Exit 1 if some of several are left out.
    """
    if copy_passwords and not folder:
        raise click.UsageError("--copy-passwords needs --to DIR")
    if any(map(des.is_xml, paths)):
        return _import_des(paths, base_path, folder)
    version = None if is_v2 is None else 2 if is_v2 else 3
    if len(paths) == 1 and not (folder or paths[0].is_dir()):
        return _print(convert(paths[0], component, version))
    group = Group(configurations(paths), component, version, folder or Path.cwd())
    if folder:
        passwords = group.logins.passwords if copy_passwords else {}
        files = group.files(passwords)
        _write(folder, list(files.items()), passwords)
        click.echo(f"Wrote {folder / next(reversed(files))} and {len(files) - 1} more.")
        click.echo("The top of each says what is left to do.")
    else:
        _print(group.text())
    for cause in group.left_out:
        click.echo(f"Left out: {printable(cause)}", err=True)
    if group.left_out:
        total = len(group.left_out) + len(group.ready)
        raise PumpError(f"only {len(group.ready)} of {total} configurations are ready to run")
    return None


def _import_des(paths: tuple[Path, ...], base_path: str | None, folder: Path | None) -> None:
    if not all(map(des.is_xml, paths)):
        raise click.UsageError("import DES files and Sarracenia's configurations separately")
    if len(paths) > 1 and not folder:
        raise click.UsageError("several DES files need --to DIR")
    files = [(f"{path.stem}.toml", des.convert(path, base_path)) for path in paths]
    if not folder:
        return _print(files[0][1])
    _write(folder, files, {})
    for name, _ in files:
        click.echo(f"Wrote {folder / name}: its top says what is left to do.")
    return None


def _print(text: str) -> None:
    click.echo(text.encode(), nl=False)  # TOML is UTF-8, whatever the locale


def _write(folder: Path, files: list[tuple[str, str]], passwords: dict[str, str]) -> None:
    """Write all of the files, or none if one of them is there already."""
    names = [*(name for name, _ in files), *passwords]
    for name in names:
        if names.count(name) > 1 or os.path.lexists(folder / name):
            raise PumpError(f"{folder / name} would be overwritten, so nothing was written")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in (*passwords.items(), *files):
            (folder / name).touch(0o600 if name in passwords else 0o666, exist_ok=False)
            (folder / name).write_text(text, encoding="utf-8")
    except OSError as error:
        raise PumpError(f"cannot write to {folder}: {error.strerror}") from None

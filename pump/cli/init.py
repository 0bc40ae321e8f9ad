"""`pump init`."""

import re
import shlex
from pathlib import Path

import click

from pump.cli.common import print_table
from pump.errors import PumpError, SettingsError, explain

_PACKAGE = Path(__file__).parents[1]
# A wheel has a copy of the project's settings/ in the package. An editable install is in the project.
PRESETS = _PACKAGE / "presets" if (_PACKAGE / "presets").is_dir() else _PACKAGE.parent / "settings"


def _presets() -> dict[str, Path]:
    return {file.stem: file for file in sorted(PRESETS.glob("*.toml"), key=lambda file: file.stem)}


@click.command()
@click.argument(
    "preset",
    required=False,
    shell_complete=lambda _context, _parameter, start: [n for n in _presets() if n.startswith(start)],
)
@click.argument("file", required=False, type=click.Path(allow_dash=True))
@click.option("--list", "listing", is_flag=True, help="List the presets.")
def init(preset: str | None, file: str | None, listing: bool) -> None:
    """Write a first settings file from a preset, or list the presets.

    FILE is PRESET.toml unless it is given; - prints the settings. No file is ever overwritten.
    """
    presets = _presets()
    if listing or preset is None:
        print_table(("preset", "for"), ((name, _summary(path)) for name, path in presets.items()))
        click.echo("\nWrite one with: pump init PRESET [FILE]")
        return
    if (name := preset.lower().removesuffix(".toml")) not in presets:
        from pump.config.types import suggest

        raise SettingsError(
            f'there is no preset "{preset}"{suggest(name, presets)}; the presets are {", ".join(presets)}'
        )
    text = presets[name].read_text(encoding="utf-8")
    if file == "-":
        click.echo(text, nl=False)
        return
    target = Path(file or "")
    target = target / f"{name}.toml" if target.is_dir() or (file or "").endswith("/") else target
    shown = shlex.quote(str(target))
    if not _create(target, text.replace(f"settings/{name}.toml", shown if shown.isprintable() else "FILE")):
        raise PumpError(f"{target} is there already, and is left as it is: pump init {name} OTHER.toml")
    for part in _workers(text):
        _create(target.parent / part, (PRESETS / part).read_text(encoding="utf-8"))
    click.echo(f"Read it, then run: pump check {shown}")


def _summary(preset: Path) -> str:
    """The first sentence of its first comment."""
    comment = preset.read_text(encoding="utf-8").partition("\n\n")[0].replace("#", "")
    return re.split(r"\.(?: |$)", " ".join(comment.split()))[0]


def _workers(text: str) -> list[Path]:
    """The files of the workers that a preset names, with those of their packages."""
    modules = [Path("plugins", *name.split(".")) for name in re.findall(r'(?m)^worker = "([\w.]+)"', text)]
    files = (file for each in modules for file in (each.with_name("__init__.py"), each.with_suffix(".py")))
    return [file for file in dict.fromkeys(files) if (PRESETS / file).exists()]


def _create(file: Path, text: str) -> bool:
    """Return False if the file is there already."""
    if file.exists():
        return False
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("x", encoding="utf-8") as stream:
            stream.write(text)
    except OSError as error:
        raise PumpError(f"cannot write {file}: {explain(error)}") from None
    click.echo(f"Wrote {file}.")
    return True

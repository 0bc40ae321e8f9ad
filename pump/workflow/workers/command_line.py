"""A worker's command line."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pump.errors import missing_extra

if TYPE_CHECKING:
    import arrow


class CommandLineInterface:
    """A worker's arguments: the settings file, and those that it adds."""

    def __init__(self, module_name: str, package: str = "nowcast", description: str | None = None) -> None:
        self.module_name = module_name
        self.package = package
        self.description = description
        self.dates: list[str] = []

    def build_parser(self, add_help: bool = True) -> None:
        module = ".".join(filter(None, (self.package, self.module_name)))
        self.parser = argparse.ArgumentParser(
            prog=f"python -m {module}", description=self.description, add_help=add_help
        )
        self.parser.add_argument("config_file", type=Path, help="pump's settings file.")

    def add_argument(self, *names: str, **options: Any) -> argparse.Action:
        return self.parser.add_argument(*names, **options)

    def add_date_option(self, name: str, default: "arrow.Arrow", help: str) -> None:
        """An option whose value is an Arrow, at midnight UTC if it is given."""
        text = f"{help} Use YYYY-MM-DD format. Defaults to {default.format('YYYY-MM-DD')}."
        self.dates.append(self.add_argument(name, type=self.arrow_date, default=default, help=text).dest)

    @staticmethod
    def arrow_date(text: str) -> "arrow.Arrow":
        """YYYYMMDD is read too, since that is how dates come out of file names and schedules."""
        try:
            import arrow
        except ImportError:
            raise argparse.ArgumentTypeError(str(missing_extra("workers", "a date option"))) from None
        try:
            return arrow.get(text, ["YYYY-MM-DD", "YYYYMMDD"])
        except ValueError:
            raise argparse.ArgumentTypeError(f'"{text}" is not a date: use YYYY-MM-DD') from None

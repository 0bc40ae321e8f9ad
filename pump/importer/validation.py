"""Checking imported tables as pump will load them, so that no settings are printed that cannot load."""

import os
import re
import tomllib
from collections.abc import Callable
from typing import TypeVar

from pydantic import ValidationError

from pump.config import loader
from pump.errors import SettingsError
from pump.importer.writer import Table, table_lines

Model = TypeVar("Model")

_ENVIRONMENT = re.compile(r"(?<!\$)\$\{([A-Za-z_]\w*)\}")


def validated(validate: Callable[[Table], Model], table: Table, where: str) -> Model | None:
    """Return a table's model, or None if there is no telling until its variables are set.

    Raise SettingsError, which begins with `where`, if it is invalid.
    """
    written = tomllib.loads(re.sub(r":\$\{\w+\}@", ":password@", "\n".join(table_lines(table))))
    unset: list[loader.Place] = []
    try:
        return validate(loader.expand(written, lambda place, _: unset.append(place)))
    except ValidationError as error:
        if unset:
            return None
        raise SettingsError(loader.describe(error, written, where)) from None


def unset_variables(body: str) -> list[str]:
    """Return a note on the environment variables that these settings use and that are not set, if any."""
    unset = sorted({name for name in _ENVIRONMENT.findall(body) if name not in os.environ})
    return [f"pump will not start without these environment variables: {', '.join(unset)}"] if unset else []

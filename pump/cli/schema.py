"""`pump schema`."""

import click

from pump.cli.common import print_json
from pump.config.schema import json_schema


@click.command()
def schema() -> None:
    """Print the JSON Schema of a settings file, for editors.

    Save it as pump.schema.json, and begin a settings file with the line: #:schema ./pump.schema.json
    """
    print_json(json_schema())

"""Write the tables of settings.md from the models: python docs/make_settings.py"""

import json
from pathlib import Path

from pump import Settings
from pump.config.mask import Mask, Placement
from pump.config.remote import Remote, S3Remote
from pump.config.tables import Table, default_of, meanings

PAGE = Path(__file__).with_name("settings.md")
MARKER = "<!-- What follows is written by make_settings.py, from the models' docstrings. -->\n"


def default(field):
    if field.is_required():
        return "required"
    return "" if (value := default_of(field)) is None else f"`{json.dumps(value)}`"


def row(model, name, field):
    if model is Mask and name in Placement.model_fields:
        return f"| `{name}` | the flow's | As in [`[[flow]]`](#flow). |"
    shown = "" if (model, name) == (Settings, "state") else default(field)
    meaning = meanings(model)[name].replace("|", "\\|")
    return f"| `{name}` | {shown} | {meaning} |"


def tables(table, seen):
    model = table.model
    if model in seen:
        return ""
    seen.add(model)
    title = f"`{table.heading}` {table.kind}".strip() if table.key else "Top level"
    lines = [
        f"\n## {title}\n\n{' '.join(model.__doc__.split())}\n\n| Key | Default | Meaning |\n|---|---|---|"
    ]
    nested = []
    for name, field in sorted(model.model_fields.items(), key=lambda entry: position(model, entry[0])):
        if model is S3Remote and name in Remote.model_fields:
            continue
        lines.append(row(model, name, field))
        nested += table.inner(name)
    return "\n".join(lines) + "\n" + "".join(tables(inner, seen) for inner in nested)


def position(model, name):
    """A model's own keys come before those that it inherits, but a name comes first."""
    owners = [base for base in model.__mro__ if name in vars(base).get("__annotations__", {})]
    return name != "name", model.__mro__.index(owners[0])


def page():
    return PAGE.read_text().partition(MARKER)[0] + MARKER + tables(Table(Settings), set())


if __name__ == "__main__":
    PAGE.write_text(page())

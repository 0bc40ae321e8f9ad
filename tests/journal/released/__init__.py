"""Journals as releases have left them, one for each format. They are never written again.

To release a new format, add its journal with `python -m tests.journal.released`, and the digest of its
migration files to `FROZEN` in `test_released.py`.
"""

import contextlib
import re
import shutil
import sqlite3
from pathlib import Path
from unittest import mock

import psycopg

from pump import Settings
from pump.errors import PermanentError
from pump.journal import migrations

HERE = Path(__file__).parent
HOME = "/proc/self/cwd"  # records hold absolute paths, and this one is wherever they are used
ORIGIN = f"file://{HOME}/origin/"
CENTURY = "36500d"

SETTINGS = f"""
state = "state"
history = "{CENTURY}"
remember_runs = "{CENTURY}"

[[flow]]
name = "feed"
directory = "data"
origins = ["{ORIGIN}"]
remember = "{CENTURY}"
give_up = "{CENTURY}"

[[set]]
name = "run"
match = '(?P<date>\\d{{8}})_(?P<hour>\\d\\d)'
key = ["date"]
members = {{ hour = "01..02" }}
deadline = "{CENTURY}"

[[task]]
name = "convert"
command = ["touch", "converted-{{date}}"]
after = ["run:complete"]

[[task]]
name = "fragile"
command = ["rm", "mended"]
attempts = 1

[[task]]
name = "patient"
command = ["touch", "waited"]
"""


@contextlib.contextmanager
def at_home(directory, database_url=None):
    """Make a directory pump's home, and yield the settings."""
    with contextlib.chdir(directory), mock.patch("pump.fs.atomic.sync"):  # /proc cannot be synced
        Path("origin").mkdir()
        Path("settings.toml").write_text((f'journal = "{database_url}"' if database_url else "") + SETTINGS)
        yield Settings.load(f"{HOME}/settings.toml")


def scripts(number):
    return sorted(Path(migrations.__file__).parent.glob(f"{number:04}_*.sql"))


def install(number, settings, database_url):
    """Put a released format's journal where the settings look for it."""
    file = HERE / f"format-{number}.sqlite"
    if database_url is None:
        settings.state.mkdir()
        shutil.copy(file, settings.state / "journal.sqlite")
        return
    types = {"INTEGER": "BIGINT", "REAL": "DOUBLE PRECISION", "BLOB": "BYTEA", "WITHOUT ROWID": ""}
    source = sqlite3.connect(f"file:{file}?immutable=1", uri=True)
    with contextlib.closing(source), psycopg.connect(database_url) as target:
        target.execute("CREATE SCHEMA pump; SET search_path = pump")
        for script in (script for each in range(1, number + 1) for script in scripts(each)):
            target.execute(re.sub("|".join(types), lambda word: types[word[0]], script.read_text()))
        for (table,) in source.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            for row in source.execute(f"SELECT * FROM {table}"):
                target.execute(f"INSERT INTO {table} VALUES ({', '.join(['%s'] * len(row))})", row)


class Trouble:
    def after_work(self, item):
        if item.rel_path.endswith("landed"):
            raise RuntimeError("not yet")
        if item.rel_path.endswith("dead"):
            raise PermanentError("never")

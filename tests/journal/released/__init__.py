"""Journals as releases have left them, one for each format. They are never written again.

To release a new format, add its journal with `python -m tests.journal.released`, and the digest that
this prints to `FROZEN` in `test_released.py`. Until the release, delete the journal to make it again.
"""

import contextlib
import hashlib
import re
import shutil
import sqlite3
from pathlib import Path
from unittest import mock

import psycopg

from pump import Settings
from pump.errors import PermanentError
from pump.journal import migrations
from pump.notify.channels import NoticeChannel

HERE = Path(__file__).parent
HOME = "/proc/self/cwd"  # records hold absolute paths, and this one is wherever they are used
ORIGIN = f"file://{HOME}/origin/"
WITH_QUERIES = "https://queries.example.org/"  # announced only while the flow is paused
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
flow = "feed"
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

# For the tables that came with format 2, and those that the first journal has left empty.
LATER_SETTINGS = f"""
[[flow]]
name = "later"
directory = "later"
origins = ["{ORIGIN}", "{WITH_QUERIES}"]
remember = "{CENTURY}"
give_up = "{CENTURY}"
priority = 1
keep = "{CENTURY}"
duplicates_by = "content"
mask = [{{ accept = "aside", directory = "aside" }}, {{ accept = "." }}]
send = {{ url = "file://{HOME}/sent" }}

[[flow.publish]]
url = "memory://released"
format = "wnm"
topic = "origin/a/wis2/x"
base_url = "https://data.example.org/"
base_dir = "."

[[task]]
name = "scan"
command = ["cp", "{{path}}", "scanned"]
base_path = "origin"
match = 'kept$'

[[task]]
name = "first"
command = ["true"]
key = ["date"]

[[task]]
name = "second"
command = ["true"]
key = ["date"]

[[task]]
name = "joined"
command = ["touch", "joined-{{date}}"]
after = ["first:success", "second:success"]
deadline = "{CENTURY}"
"""


@contextlib.contextmanager
def at_home(directory, database_url=None, number=1):
    """Make a directory pump's home, and yield the settings."""
    with contextlib.chdir(directory), mock.patch("pump.fs.atomic.sync"):  # /proc cannot be synced
        Path("origin").mkdir()
        journal = f'journal = "{database_url}"' if database_url else ""
        Path("settings.toml").write_text(journal + SETTINGS + (LATER_SETTINGS if number > 1 else ""))
        yield Settings.load(f"{HOME}/settings.toml")


def scripts(number):
    return sorted(Path(migrations.__file__).parent.glob(f"{number:04}_*"))


def digest(number):
    return hashlib.sha256(b"".join(map(Path.read_bytes, scripts(number)))).hexdigest()


def notices_to(send):
    """Have a function stand for the recipients of notices."""
    return mock.patch(
        "pump.notify.notifier.channels_of", return_value={b"channel": NoticeChannel("test", send)}
    )


def tables(journal):
    return {table for (table,) in journal.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}


def empty_tables(journal):
    return {table for table in tables(journal) if not journal.execute(f"SELECT 1 FROM {table}").fetchone()}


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
        if number > 1:
            target.execute("DROP TABLE cursors, checklist")  # the part of that migration that is in Python
        for table in tables(source):
            for row in source.execute(f"SELECT * FROM {table}"):
                target.execute(f"INSERT INTO {table} VALUES ({', '.join(['%s'] * len(row))})", row)


class Trouble:
    def after_work(self, item):
        if item.rel_path.endswith("landed"):
            raise RuntimeError("not yet")
        if item.rel_path.endswith("dead"):
            raise PermanentError("never")

"""Journals as releases have left them, one for each format. They are never written again.

After a change to the schema: raise FORMAT, migrate the older formats in `schema.prepare`, and add the new
format's journal with `python -m tests.journal.released`.
"""

import contextlib
from pathlib import Path
from unittest import mock

from pump import Settings
from pump.errors import PermanentError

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
def at_home(directory):
    """Make a directory pump's home, and yield the settings."""
    with contextlib.chdir(directory), mock.patch("pump.durable.sync"):  # /proc cannot be synced
        Path("origin").mkdir()
        Path("settings.toml").write_text(SETTINGS)
        yield Settings.load(f"{HOME}/settings.toml")


class Trouble:
    def after_work(self, item):
        if item.rel_path.endswith("landed"):
            raise RuntimeError("not yet")
        if item.rel_path.endswith("dead"):
            raise PermanentError("never")

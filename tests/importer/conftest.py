import os
import tomllib
from pathlib import Path

import pytest

from pump.config.settings import Settings
from pump.importer import convert


class Home:
    """A user's home directory, with sr3's configurations in it."""

    def __init__(self, path):
        self.path = path

    def write(self, name, text, tree="sr3"):
        file = Path(os.path.normpath(self.path / ".config" / tree / name))
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(text.encode() if isinstance(text, str) else text)
        return file

    def convert(self, text, component="subscribe", tree="sr3"):
        """Import a configuration, and see that the result loads."""
        self.text = convert(self.write(f"{component}/case.conf", text, tree))
        (self.path / "case.toml").write_text(self.text)
        self.settings = Settings.load(self.path / "case.toml")
        return tomllib.loads(self.text)["flow"][0]

    @property
    def notes(self):
        return " ".join(line[1:].strip() for line in self.text.splitlines() if line.startswith("#"))


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in "BROKER_PASSWORD", "BROKER_PASSWORD_2":
        monkeypatch.setenv(name, "from-the-environment")
    for name in "XDG_CONFIG_HOME", "XDG_CACHE_HOME":
        monkeypatch.delenv(name, raising=False)
    return Home(tmp_path)

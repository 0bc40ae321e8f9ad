"""The manual's examples and the shipped settings work. Nothing here contacts the hosts that they name."""

import re
import runpy
import subprocess
import sys

import pytest

from pump import Settings
from pump.service.preflight import preflight
from tests.servers.base import PROJECT

PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]


def blocks(language):
    for page in PAGES:
        for number, text in enumerate(
            re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text()), start=1
        ):
            yield pytest.param(text, id=f"{page.stem}-{number}")


def provide_variables(text, monkeypatch):
    for name in re.findall(r"\$\{(\w+)\}", text):
        monkeypatch.setenv(name, "value")


@pytest.mark.parametrize("text", list(blocks("toml")))
def test_each_settings_example_loads(text, tmp_path, monkeypatch):
    provide_variables(text, monkeypatch)
    (tmp_path / "settings.toml").write_text(text)
    assert Settings.load(tmp_path / "settings.toml").model_fields_set > {"state", "plugins"}


@pytest.mark.parametrize("text", list(blocks("python")))
def test_each_python_example_runs(text, tmp_path):
    """As a module, so that a worker's `if __name__ == "__main__"` part is left to the workers' own tests."""
    (tmp_path / "example.py").write_text(text)
    command = [sys.executable, "-W", "error", "-c", "import example"]
    done = subprocess.run(command, cwd=tmp_path, env={"PYTHONPATH": PROJECT}, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("file", sorted(PROJECT.glob("settings/**/*.toml")), ids=lambda file: file.stem)
def test_each_shipped_settings_file_loads(file, monkeypatch):
    provide_variables(file.read_text(), monkeypatch)
    settings = Settings.load(file)
    preflight(settings)
    assert settings.flow


def test_the_settings_reference_is_current():
    maker = runpy.run_path(str(PROJECT / "docs/make_settings.py"))
    assert maker["page"]() == maker["PAGE"].read_text(), "run: python docs/make_settings.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_each_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]

"""The manual's examples and the shipped settings work. Nothing here contacts the hosts that they name."""

import contextlib
import re
import runpy
import sqlite3
import subprocess
import sys

import pytest
from aiohttp.test_utils import TestClient, TestServer

from pump import Settings
from pump.service.checks.preflight import preflight
from tests.servers.base import PROJECT
from tests.support.waiting import eventually_async

PAGES = [PROJECT / "README.md", PROJECT / "CHANGELOG.md", *sorted(PROJECT.glob("docs/*.md"))]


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
    (tmp_path / "feeds").mkdir()
    (tmp_path / "feeds/included.toml").write_text('[[flow]]\nname = "included"\ndirectory = "data"')
    assert Settings.load(tmp_path / "settings.toml").model_fields_set > {"state", "plugins"}


@pytest.mark.parametrize("text", list(blocks("python")))
def test_each_python_example_runs(text, tmp_path):
    """As a module, so that a worker's `if __name__ == "__main__"` part is left to the workers' own tests."""
    (tmp_path / "example.py").write_text(text)
    command = [sys.executable, "-W", "error", "-c", "import example"]
    done = subprocess.run(command, cwd=tmp_path, env={"PYTHONPATH": PROJECT}, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def examples(page):
    return re.findall(r"(?ms)^```python\n(.*?)^```", (PROJECT / "docs" / page).read_text())


def test_the_embedding_and_hook_examples_pass_a_strict_type_check(tmp_path):
    for number, text in enumerate([*examples("embedding.md"), *examples("hooks.md")]):
        (tmp_path / f"example{number}.py").write_text(text)
    command = [sys.executable, "-m", "mypy", "--strict", "--config-file=", "--follow-imports=silent", "."]
    done = subprocess.run(command, cwd=tmp_path, env={"MYPYPATH": PROJECT}, capture_output=True, text=True)
    assert done.stdout.startswith("Success"), done.stdout + done.stderr


async def test_the_first_embedding_example_fetches_five_files(world, nginx, monkeypatch):
    monkeypatch.chdir(world.directory)
    text, replaced = re.subn(r'"amqps://[^"]*"', f'"memory://in-{world.name}"', examples("embedding.md")[0])
    assert replaced == 1
    for number in range(7):
        (nginx.directory / f"{number}.xml").write_text("<x/>")
        body = {"pubTime": "20260105T120000", "baseUrl": nginx.url, "relPath": f"{number}.xml"}
        world.upstream.post(body, topic="v02.post.20260105.WXO-DD.observations.swob-ml.CYVR")
    exec(text, names := {})
    await names["main"]()
    assert len(list(world.data.iterdir())) == 5


async def test_the_web_example_adds_a_flow_and_serves_the_status(world, monkeypatch):
    monkeypatch.chdir(world.directory)
    [text] = [text for text in examples("embedding.md") if "web.Application" in text]
    exec(text, names := {})
    async with world.pump() as pump, TestClient(TestServer(names["application"](pump))) as client:
        assert await (await client.post("/radar")).json() == ["radar"]
        await eventually_async(lambda: is_healthy(pump))
        answer = await client.get("/status")
        assert (answer.status, list((await answer.json())["flows"])) == (200, ["f", "radar"])


async def is_healthy(pump):
    return (await pump.status()).healthy


async def test_the_hook_examples_do_their_work(world, monkeypatch, capsys):
    monkeypatch.chdir(world.directory)
    names = {}
    for text in examples("hooks.md")[:2]:
        exec(text, names)
    world.post("full", b"content")
    world.post("empty", b"")
    await world.pump(names["Loader"], names["BulkLoader"], max_messages=2).run()
    with contextlib.closing(sqlite3.connect("observations.db")) as database:
        assert database.execute("SELECT * FROM files").fetchall() == [("full", b"content")]
    assert capsys.readouterr().out == "one transaction for 1 files\n"


@pytest.mark.parametrize("file", sorted(PROJECT.glob("settings/**/*.toml")), ids=lambda file: file.stem)
def test_each_shipped_settings_file_loads(file, monkeypatch, tmp_path):
    (tmp_path / "wgrib2").touch(0o755)  # the forecast's own program, which the check only looks for
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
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


def test_the_readme_lists_every_page():
    table = (PROJECT / "README.md").read_text().partition("## Manual")[2]
    assert set(re.findall(r"docs/([\w-]+\.md)", table)) == {page.name for page in PROJECT.glob("docs/*.md")}


def test_each_page_that_a_shipped_file_names_is_there():
    files = [*PROJECT.glob("settings/*.*"), PROJECT / "docker-compose.yml"]
    named = {
        page for file in files if file.is_file() for page in re.findall(r"docs/\S+\.md", file.read_text())
    }
    assert named
    assert [page for page in named if not (PROJECT / page).exists()] == []

"""Each recipe of the manual does what it says, with servers on loopback in place of its own."""

import bz2
import contextlib
import os
import re
import shlex
import sqlite3
import sys
import tarfile
import uuid

import pytest
from aiohttp import web

from pump import Kind, Pump, Settings
from pump.brokers.memory import MemoryBroker
from tests.feeds.conftest import serve, server  # noqa: F401
from tests.servers.base import PROJECT
from tests.support import grib
from tests.support.feed import Feed, listing, v03
from tests.support.process import run_pump
from tests.support.waiting import eventually_async

_SECTIONS = re.findall(r"(?ms)^## (.*?)\n(.*?)(?=^## |\Z)", (PROJECT / "docs/recipes.md").read_text())
RECIPES = {"test_" + re.sub(r"\W", "", title.replace(" ", "_")).lower(): text for title, text in _SECTIONS}


class Recipe:
    """The section of the page that a test is named after."""

    def __init__(self, text, directory, nginx, stack):
        self.blocks = dict(re.findall(r"(?ms)^```(\w+)\n(.*?)^```", text))
        self.directory, self.data, self.stack = directory, directory / "data", stack
        self.origin = Feed(nginx.directory, nginx.url)
        self.broker = MemoryBroker.named(name := uuid.uuid4().hex)
        self.events = []
        self.stand_ins = {
            "https://data.example.org": nginx.url.rstrip("/"),
            "amqps://feed@broker.example.org": f"memory://{name}",
        }

    def save(self, more=""):
        text = self.blocks["toml"] + more
        for example, stand_in in self.stand_ins.items():
            text = text.replace(example, stand_in)
        assert "example.org" not in text
        (self.directory / "settings.toml").write_text(text)

    def pump(self, more=""):
        self.save(more)
        pump = Pump(Settings.load(self.directory / "settings.toml"))
        self.stack.enter_context(pump.events.listening(self.events.append))
        return pump

    def run_command(self):
        program, *arguments = shlex.split(self.blocks["sh"])
        done = run_pump(*arguments, cwd=self.directory)
        assert (program, done.returncode) == ("pump", 0), done.stderr
        return done.stdout

    def put(self, path, content=b"content"):
        """Write a file that is old enough for a poll to take at once."""
        file = self.origin.write(path, content)
        os.utime(self.origin.directory / path, (grib.OLD, grib.OLD))
        return file

    def post(self, path, content=b"content"):
        self.broker.post(v03(self.put(path, content), self.origin.base_url).body)

    def use_partner(self, openssh):
        """Return the remote's table, with the keys that a user has in ~/.ssh."""
        self.stand_ins["sftp://upload@partner.example.org/incoming"] = openssh.url
        login = f'url = "{openssh.login_url}"\nkey = "{openssh.key}"\nknown_hosts = "{openssh.known_hosts}"'
        return f"[[remote]]\n{login}\n"

    async def until(self, kind=Kind.DELIVERED, count=1):
        await eventually_async(lambda: len(self.of_kind(kind)) >= count, what=(kind, count, self.events))

    def of_kind(self, kind):
        return [event for event in self.events if event.kind is kind]


@pytest.fixture
def recipe(request, tmp_path, nginx, stack, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Recipe(RECIPES[request.node.originalname], tmp_path, nginx, stack)


def test_each_recipe_has_a_test():
    assert RECIPES
    assert RECIPES.keys() <= globals().keys()


async def test_only_these_grib_fields(recipe):
    wanted = ["TMP:2 m above ground", "UGRD:10 m above ground", "VGRD:10 m above ground"]
    messages = grib.wgrib2_file(recipe.origin.directory / "gfs/f000", ["TMP:850 mb", *wanted, "APCP:surface"])
    async with recipe.pump():
        await recipe.until()
    assert listing(recipe.data) == {"f000"}
    assert (recipe.data / "f000").read_bytes() == b"".join(messages[name] for name in wanted)


async def test_urgent_files_first(recipe, nginx):
    for number in range(300):
        recipe.post(f"bulk/{number}")
    recipe.post("warnings/storm")
    async with recipe.pump(f'[[remote]]\nurl = "{nginx.url}"\nrate = 10'):
        await eventually_async(lambda: (recipe.data / "warnings/storm").exists())
        assert len(listing(recipe.data)) < 250


def test_last_weeks_files(recipe):
    for day in range(1, 10):
        recipe.put(f"analysis/2026030{day}.nc")
    recipe.save()
    recipe.run_command()
    assert listing(recipe.data) == {f"2026030{day}.nc" for day in range(1, 8)}


async def test_unpack_what_arrives(recipe):
    recipe.post("a.grib2.bz2", bz2.compress(b"fields"))
    async with recipe.pump():
        await recipe.until()
    assert (recipe.data / "a.grib2").read_bytes() == b"fields"


async def test_send_an_api_key(recipe, nginx, monkeypatch):
    monkeypatch.setenv("API_KEY", "k-123")
    nginx.stop()
    nginx.directives = 'if ($http_apikey != "k-123") { return 403; }'
    nginx.start()
    recipe.put("radar/a.h5")
    async with recipe.pump():
        await recipe.until()
    assert listing(recipe.data) == {"a.h5"}


async def test_each_bulletin_once(recipe):
    async with recipe.pump():
        recipe.post("toronto/SACN31", b"METAR")
        await recipe.until()
        recipe.post("washington/copy", b"METAR")
        await recipe.until(Kind.DUPLICATE)
    assert listing(recipe.data) == {"toronto/SACN31"}


async def test_a_command_on_each_file(recipe):
    recipe.post("a.csv", b"1\n2\n")
    recipe.post("a.txt")
    async with recipe.pump():
        await recipe.until(count=2)
    assert listing(recipe.data) == {"a.csv", "a.csv.lines", "a.txt"}
    assert (recipe.data / "a.csv.lines").read_text() == "2\n"


async def test_a_job_when_the_whole_run_is_there(recipe):
    names = [f"20260301/f{hour:03}" for hour in (0, 6, 12)]
    for name in names:
        recipe.post(name)
    async with recipe.pump():
        await recipe.until(Kind.JOB_DONE)
    with tarfile.open("20260301.tar") as packed:
        assert {member.name for member in packed if member.isfile()} == {f"data/{name}" for name in names}


async def test_load_files_into_a_database(recipe, monkeypatch):
    monkeypatch.delitem(sys.modules, "loader", raising=False)  # other tests have a module of that name
    recipe.stack.callback(sys.modules.pop, "loader", None)
    (recipe.directory / "plugins").mkdir()
    (recipe.directory / "plugins/loader.py").write_text(recipe.blocks["python"])
    recipe.post("a.xml", b"<a/>")
    async with recipe.pump():
        await recipe.until()
    with contextlib.closing(sqlite3.connect("observations.db")) as database:
        assert database.execute("SELECT * FROM files").fetchall() == [("a.xml", b"<a/>")]


async def test_pass_files_on_to_a_partner(recipe, openssh):
    (recipe.directory / "outgoing").mkdir()
    (recipe.directory / "outgoing/a.nc").write_bytes(b"product")
    async with recipe.pump(recipe.use_partner(openssh)):
        await recipe.until()
    assert (openssh.directory / "a.nc").read_bytes() == b"product"


async def test_move_files_off_a_server(recipe, openssh):
    (openssh.directory / "a.nc").write_bytes(b"product")
    remote = recipe.use_partner(openssh)
    recipe.stand_ins = {"sftp://upload@partner.example.org/incoming": f'{openssh.url}", settle = "50ms'}
    async with recipe.pump(remote):
        await recipe.until()
    assert (listing(openssh.directory), (recipe.data / "a.nc").read_bytes()) == (set(), b"product")


async def test_keep_three_days(recipe):
    recipe.post("a.h5")
    async with recipe.pump():
        await recipe.until()
    assert "a.h5" not in recipe.run_command()  # it is old at the origin, but has just arrived
    recipe.stand_ins['"3d"'] = '"1ms"'
    recipe.save()
    assert "a.h5" in recipe.run_command()
    assert listing(recipe.data) == {"a.h5"}
    async with recipe.pump():
        await eventually_async(lambda: not listing(recipe.data))


def test_run_from_cron(recipe, nginx):
    recipe.save()
    for name in "a.csv", "b.csv":
        recipe.put(f"climate/{name}")
        recipe.run_command()
    assert listing(recipe.data) == {"a.csv", "b.csv"}
    assert [each.uri for each in nginx.requests() if each.method == "GET"].count("/climate/a.csv") == 1


async def test_tell_me_when_a_feed_stops(recipe, server):  # noqa: F811
    server.files["hook"] = lambda request: web.Response()
    recipe.stand_ins |= {"https://chat.example.org/": server.url, '"15m"': '"50ms"'}
    async with recipe.pump():
        await eventually_async(lambda: any(b"observations" in each.get("body", b"") for each in server.asked))


async def test_one_file_for_each_feed(recipe):
    (recipe.directory / "feeds").mkdir()
    for name in "radar", "buoys":
        recipe.put(f"{name}/a")
        source = f'source = {{ poll = "{recipe.origin.base_url}{name}/" }}'
        (recipe.directory / f"feeds/{name}.toml").write_text(
            f'[[flow]]\nname = "{name}"\ndirectory = "../data/{name}"\n{source}'
        )
    async with recipe.pump():
        await recipe.until(count=2)
    assert listing(recipe.data) == {"radar/a", "buoys/a"}

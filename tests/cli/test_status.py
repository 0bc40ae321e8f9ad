import asyncio
import json
import subprocess
import sys

import msgspec
import pytest
from click.testing import CliRunner

from pump import Pump, PumpError, Settings
from pump.background import in_thread
from pump.cli import main
from pump.service.commands.status import read_status
from pump.service.control import run_command
from tests.support.waiting import eventually_async

SETTINGS = """
include = "feeds.toml"
[[set]]
name = "run"
flow = "f0"
match = '(?P<date>\\d{8})-(?P<part>.)'
key = "date"
members = { part = ["a", "b"] }
[[task]]
name = "model"
command = ["true"]
after = "run:complete"
"""
# Runs a command, and then says whether it has imported pydantic.
PROBE = "import atexit, sys; atexit.register(lambda: print('pydantic' in sys.modules, file=sys.stderr))"


def flows(count):
    return "".join(f'[[flow]]\nname = "f{n}"\ndirectory = "data"\n' for n in range(count))


@pytest.fixture
def file(tmp_path):
    (tmp_path / "feeds.toml").write_text(flows(30))
    (tmp_path / "s.toml").write_text(SETTINGS)
    return str(tmp_path / "s.toml")


def pump(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def probe(*arguments):
    program = f"{PROBE}; from pump.cli import main; main()"
    return subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True)


def test_help_imports_no_command():
    assert probe("--help").stderr == "False\n"


def test_each_listed_command_exists():
    for name in main.list_commands(None):
        assert pump(name, "--help").exit_code == 0


async def test_a_running_pump_gives_a_line_for_each_healthy_flow_without_pydantic(file):
    async with Pump(Settings.load(file)) as running:

        async def healthy():
            return (await running.status()).healthy

        await eventually_async(healthy)
        assert (await in_thread(pump, "status", file)).exit_code == 0
        again = await in_thread(probe, "status", file)
    assert (again.returncode, again.stderr) == (0, "False\n")
    assert len(again.stdout.splitlines()) == 3 + 30


async def test_a_running_pump_tells_of_an_edit_that_it_has_refused(file):
    async with Pump(Settings.load(file)) as running:
        with open(file, "a") as stream:
            stream.write('\n[[remote]]\nurl = "https://host"\nmiror = "${ONLY_THE_SERVICE_HAS_THIS}"')
        with pytest.raises(PumpError):
            await running.reload()
        assert "It has refused an edit of its settings" in (await in_thread(pump, "status", file)).stdout


def test_a_stopped_pump_gives_the_same_status_without_pydantic(file):
    assert pump("sets", file, "--backfill", "date=20270101").exit_code == 0
    expected = msgspec.to_builtins(asyncio.run(run_command(Settings.load(file), read_status)))
    first, again = json.loads(pump("status", file, "--json").stdout), probe("status", file, "--json")
    assert (again.returncode, again.stderr) == (1, "False\n")
    assert json.loads(again.stdout) | {"time": 0} == first | {"time": 0} == expected | {"time": 0}
    assert [each["required"] for each in first["sets"]] == [2]


def test_an_edit_of_an_included_file_is_seen_at_once(file, tmp_path):
    pump("status", file)
    (tmp_path / "feeds.toml").write_text(flows(1))
    assert list(json.loads(pump("status", file, "--json").stdout)["flows"]) == ["f0"]
    (tmp_path / "feeds.toml").write_text(flows(1) + "batch = 0")
    assert pump("status", file).exit_code == 2
    (tmp_path / "feeds.toml").write_text(flows(1))
    (tmp_path / "s.state/outline.json").write_text('["torn')
    assert "pump is stopped" in pump("status", file).stdout

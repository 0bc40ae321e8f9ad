import json

import pytest
from click.testing import CliRunner

from pump.cli import main
from tests.support.feed import Collector, Feed, File
from tests.support.process import PumpProcess, run_pump

MASKS = """
[[flow]]
name = "model"
directory = "data"
[[flow.mask]]
reject = '_PT000H'
[[flow.mask]]
accept = '(?P<date>\\d{8})T'
directory = "data/{date}"
strip = 1
"""


@pytest.fixture
def cli(tmp_path):
    def invoke(command, text, *arguments):
        (file := tmp_path / "settings.toml").write_text(text)
        return CliRunner().invoke(
            main, [*command.split(), str(file), *map(str, arguments)], catch_exceptions=False
        )

    return invoke


def test_every_command_has_help():
    overview = CliRunner().invoke(main, ["--help"], catch_exceptions=False).output
    for name in main.list_commands(None):
        assert name in overview
        assert CliRunner().invoke(main, [name, "--help"]).exit_code == 0


def test_check_shows_where_a_path_lands_and_writes_nothing(cli, tmp_path):
    def trial(path):
        result = cli("check", MASKS, "--base-url", "https://a/", "--path", path, "--json")
        assert result.exit_code == 0
        return json.loads(result.stdout)

    assert trial("/x/y/20240105T.grib2")["path"] == f"{tmp_path}/data/20240105/y/20240105T.grib2"
    assert trial("20240105T_PT000H")["path"] is None
    assert trial("20240105T_PT000H")["flows"][0]["reason"] == "mask 1"
    assert trial("../20240105T")["flows"][0]["verdict"] == "refused"
    assert [path.name for path in tmp_path.iterdir()] == ["settings.toml"]


def test_check_takes_the_fields_of_a_message(cli, tmp_path):
    text = '[[flow]]\nname = "f"\ndirectory = "data"\n'
    result = cli("check", text, "--path", "a/b", "--field", "rename=c/d", "--field", "source=x", "--json")
    assert json.loads(result.stdout)["path"] == f"{tmp_path}/data/c/d"
    assert cli("check", text, "--path", "a/b", "--field", "source").exit_code == 2


@pytest.mark.parametrize("command", ["check", "run"])
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("miror = true", 'flow "model": unknown key "miror"'),
        ('hooks = "absent:Hook"', 'flow "model": cannot import "absent"'),
        ('hooks = "broken:Hook"', "ZeroDivisionError: division by zero"),
        ('hooks = "json:Hook"', 'has no "Hook"'),
    ],
)
def test_a_bad_setting_stops_the_start_with_exit_2(tmp_path, command, line, cause):
    (tmp_path / "plugins").mkdir()
    (tmp_path / "plugins/broken.py").write_text("1 / 0")
    (tmp_path / "s.toml").write_text(f'[[flow]]\nname = "model"\ndirectory = "data"\n{line}')
    result = run_pump(command, tmp_path / "s.toml")
    assert result.returncode == 2
    assert cause in result.stderr
    assert "Traceback" not in result.stderr


def test_check_connect_tries_each_server(cli, vhost, nginx):
    text = f"""
[[flow]]
name = "f"
directory = "data"
origins = ["{nginx.url}"]
source = {{ url = "{vhost.address()}", exchange = "xpublic" }}
publish = {{ url = "{vhost.address(password="not-this-one")}" }}
"""
    result = cli("check", text, "--connect", "--json")
    servers = json.loads(result.stdout)["servers"]
    assert result.exit_code == 1
    assert sorted(name.split()[0] for name, error in servers.items() if error) == ["publish"]
    assert len(servers) == 3
    assert "not-this-one" not in result.output


def test_post_announces_files_and_trees(cli, vhost, tmp_path):
    text = f"""
[[flow]]
name = "f"
directory = "data"
publish = {{ url = "{vhost.address()}", exchange = "xs_pump", base_url = "https://here.example/" }}
"""
    collector, feed = Collector(vhost), Feed(tmp_path / "data", "")
    files = [feed.write(path, path.encode()) for path in ("a #1.txt", "tree/b", "tree/deeper/c")]
    refused = cli("post", text, tmp_path / "data/tree", tmp_path / "settings.toml")
    assert (refused.exit_code, "nothing was posted" in refused.stderr) == (1, True)
    assert cli("post", text, tmp_path / "data/a #1.txt", tmp_path / "data/tree").exit_code == 0
    messages = sorted(collector.messages(), key=lambda message: message.rel_path)
    assert all(message.describes(file) for message, file in zip(messages, files, strict=True))


def test_retry_steers_a_running_pump_and_a_stopped_one(tmp_path, vhost, nginx):
    text = f"""
[[flow]]
name = "f"
directory = "data"
give_up = 0
source = {{ url = "{vhost.address()}", exchange = "xpublic", queue = "q" }}
"""
    feed = Feed(nginx.directory, nginx.url, vhost)
    vhost.bind("q")
    feed.announce([File.of("late", b"1"), File.of("never", b"2")])
    with PumpProcess(tmp_path / ("deep" * 30), text) as pump:  # too long a path for a socket

        def dead():
            return {
                entry["url"]: entry
                for entry in json.loads(pump.command("retry list", "--dead", "--json").stdout)
            }

        pump.wait_for_log(r"(?s)dead.*dead")
        assert "404" in dead()[f"{nginx.url}late"]["error"]
        feed.write("late", b"1")
        assert pump.command("retry now", "--match", "late").stdout.startswith("1 item")
        pump.wait_for_log("delivered .*late")
        assert pump.stop() == 0
        assert list(dead()) == [f"{nginx.url}never"]
        assert pump.command("retry drop").returncode == 0
        assert dead() == {}


def test_run_exits_1_if_max_messages_leaves_an_item(tmp_path, vhost, nginx):
    text = f"""
[[flow]]
name = "f"
directory = "data"
max_messages = 1
source = {{ url = "{vhost.address()}", exchange = "xpublic", queue = "q" }}
"""
    feed = Feed(nginx.directory, nginx.url, vhost)
    vhost.bind("q")
    feed.announce([feed.write("there", b"1"), File.of("absent", b"2")])
    with PumpProcess(tmp_path, text) as pump:
        assert pump.wait() == 0
        pump.start()
        assert pump.wait() == 1

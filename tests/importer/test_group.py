"""Several configurations, or a whole tree, become settings that pass `pump check`."""

import pytest
from click.testing import CliRunner

from pump import Settings
from pump.cli import main

BROKER = "broker amqps://me@example.org/\n"


def pump(*words):
    return CliRunner().invoke(main, [str(word) for word in words])


@pytest.fixture
def tree(home, monkeypatch):
    monkeypatch.delenv("BROKER_PASSWORD")
    home.write("default.conf", BROKER)
    home.write("credentials.conf", "amqps://me:SECRET%23@example.org/\nhttps://api.example.org bt=SECRET==")
    home.write("subscribe/masks.inc", "accept .*")
    home.write("subscribe/old.conf.off", "directory /old")
    home.write("subscribe/obs.conf", "housekeeping 2m\ndirectory /data/obs\ninclude masks.inc")
    home.write("sarra/obs.conf", "directory /data/relay")
    home.write("sender/pump.conf", "sendTo sftp://a\ndirectory /in")
    home.write("sender/partner.conf", "sendTo sftp://b\ndirectory /in")
    return home.path / ".config/sr3"


def checked(file):
    result = pump("check", file)
    assert result.exit_code == 0, result.output
    return {flow.name: flow for flow in Settings.load(file).flow}


NAMES = {"subscribe-obs", "sarra-obs", "sender-pump", "partner"}


def test_a_tree_is_written_as_a_file_for_each_and_one_that_includes_them(home, tree):
    out = home.path / "out"
    assert pump("import", tree, "--to", out).exit_code == 0
    flows = checked(out / "pump.toml")
    assert set(flows) == NAMES == {file.stem for file in out.iterdir()} - {"pump"}
    assert flows["partner"].roots == {out / "outgoing/partner/in"}
    assert Settings.load(out / "pump.toml").housekeeping == 120
    assert not any("SECRET" in file.read_text() for file in out.iterdir())
    assert "would be overwritten" in pump("import", tree, "--to", out).stderr


def test_a_tree_is_printed_as_one_file(home, tree):
    (file := home.path / "all.toml").write_text(pump("import", tree).stdout)
    assert set(checked(file)) == NAMES
    assert "SECRET" not in file.read_text()
    assert "put its password in amqps-me@example.org.password" in file.read_text()


def test_passwords_are_copied_on_request_for_their_owner_alone(home, tree):
    assert "SECRET" not in pump("import", tree, "--to", home.path / "out", "--copy-passwords").output
    assert "To do" not in (home.path / "out/pump.toml").read_text()
    api, broker = Settings.load(home.path / "out/pump.toml").remote
    assert (broker.login(broker.url), api.token_file.read_text()) == (("me", "SECRET#"), "SECRET==")
    assert {file.stat().st_mode & 0o777 for file in (broker.password_file, api.token_file)} == {0o600}


def test_each_path_of_a_server_keeps_its_own_token(home, tree):
    home.write("credentials.conf", "https://api.example.org/a/ bt=one\nhttps://api.example.org/b/ bt=two")
    pump("import", tree, "--to", home.path / "out", "--copy-passwords")
    remotes = Settings.load(home.path / "out/pump.toml").remote[:2]
    assert {each.url.path: each.token_file.read_text() for each in remotes} == {"/a": "one", "/b": "two"}


def test_what_cannot_run_is_named_and_holds_up_nothing_else(home, tree):
    home.write("subscribe/broken.conf", "accept (")
    home.write("subscribe/plugged.conf", "directory /plugged\non_file load")
    home.write("subscribe/scratch.conf", "directory /data/relay\ndiscard on")
    home.write("subscribe/unset.conf", "directory ${NOT_SET}")
    home.write("subscribe/lost.conf", "directory /lost\ncallback absent.Load")
    home.write("subscribe/wide.conf", f"directory {home.path}")
    home.write("report/all.conf", "")
    result = pump("import", tree, "--to", out := home.path / "out")
    assert result.exit_code == 1
    assert set(checked(out / "pump.toml")) == NAMES
    for cause in "broken.conf:1: accept", "on_file load", 'flow "scratch": discard', "all.conf: pump neither":
        assert cause in result.stderr
    for cause in "variables: NOT_SET", "the callback absent.Load", "overwrite the settings", "only 4 of 11":
        assert cause in result.stderr
    assert "add these to `include`: lost.toml, plugged.toml, scratch.toml" in (out / "pump.toml").read_text()
    assert (out / "plugged.toml").exists()


def test_a_flow_that_discards_makes_room_for_one_that_keeps(home, tree):
    home.write("subscribe/cache.conf", "directory /data\nmirror on\ndiscard on")
    assert pump("import", tree, "--to", home.path / "out").exit_code == 0
    assert str(checked(home.path / "out/pump.toml")["cache"].directory) == "/data/cache"


def test_a_disabled_configuration_stays_off(home, tree):
    home.write("../../.cache/sr3/sender/partner/disabled", "")
    assert pump("import", tree, "--to", home.path / "out").exit_code == 0
    assert set(checked(home.path / "out/pump.toml")) == NAMES - {"partner"}


def test_flows_that_share_a_directory_obey_no_removals(home, tree):
    files = [home.write(f"subscribe/{name}.conf", "directory /data/obs") for name in ("Obs", "more")]
    text = pump("import", *files, tree / "sarra/obs.conf", tree / "default.conf").stdout
    (file := home.path / "all.toml").write_text(text)
    removing = {name: "remove" in flow.operations for name, flow in checked(file).items()}
    assert removing == {"subscribe-Obs": False, "more": False, "sarra-obs": True}
    assert 'flow "more" shares a directory with flow "subscribe-Obs"' in text


def test_a_directory_without_configurations_is_refused(home):
    result = pump("import", home.path)
    assert (result.exit_code, result.stdout) == (2, "")
    assert "there is no .conf file here" in result.stderr

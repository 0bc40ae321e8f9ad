import codecs
from pathlib import Path

import pytest

from pump import Flow, Settings, SettingsError
from pump.config.quantities import parse_duration, parse_size

FLOW = '[[flow]]\nname = "model"\ndirectory = "data"\n'
SOURCE = '[[flow.source]]\nurl = "amqp://pump:hunter2@localhost"\n'


@pytest.fixture
def load(tmp_path):
    def load(text):
        file = tmp_path / "settings.toml"
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
        return Settings.load(file)

    return load


def test_paths_are_relative_to_the_file(load, tmp_path):
    settings = load(FLOW)
    assert settings.state == tmp_path / "settings.state"
    assert settings.plugins == tmp_path / "plugins"
    assert settings.flow[0].roots == {tmp_path / "data"}


def test_python_takes_the_same_keys_as_toml(load, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    loaded = load(FLOW + 'give_up = "1h"\n' + SOURCE + "[[flow.mask]]\naccept = 'a'\nstrip = 2\n")
    built = Flow(
        name="model",
        directory="data",
        give_up=3600,
        source={"url": "amqp://pump:hunter2@localhost"},
        mask=[{"accept": "a", "strip": 2}],
    )
    assert built.model_dump() == loaded.flow[0].model_dump()


def test_a_file_saved_on_windows_reads_like_a_clean_one(load):
    text = FLOW + 'verify = "Size"\n' + SOURCE
    saved = codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode()
    assert load(saved).model_dump() == load(text.replace("Size", "size")).model_dump()


@pytest.mark.parametrize("user", ["pump", "me@example.org"])
def test_the_environment_fills_variables(load, monkeypatch, user):
    monkeypatch.setenv("PASSWORD", "p/a?s#s@%3F")
    monkeypatch.setenv("SIZE", "7")
    monkeypatch.delenv("HOST", raising=False)
    source = '[[flow.source]]\nurl = "amqp://USER:${PASSWORD}@${HOST:-broker}"\n'.replace("USER", user)
    flow = load(FLOW + 'batch = "${SIZE}"\nhooks = "$${SIZE}"\n' + source).flow[0]
    assert (flow.source[0].url.password, flow.source[0].url.host) == ("p/a?s#s@%3F", "broker")
    assert (flow.batch, flow.hooks) == (7, ("${SIZE}",))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            FLOW + "[[flow.mask]]\nreject = 'a'\n[[flow.mask]]\naccept = 'b'\nmiror = true",
            'settings.toml: flow "model", mask 2: unknown key "miror" (did you mean "mirror"?)',
        ),
        (FLOW + "batch = 0", 'flow "model", batch: expected greater than or equal to 1'),
        (FLOW + 'give_up = "soon"', '"soon" is not a duration'),
        (FLOW + "[[flow.mask]]\naccept = '*.txt'", 'to match any text write ".*"'),
        (FLOW + "[[flow.mask]]\nstrip = 1", 'give either "accept" or "reject"'),
        (FLOW + "[[flow.mask]]\nreject = 'a'\nstrip = 1", '"strip" does nothing in a mask that rejects'),
        (FLOW + "[[flow.mask]]\naccept = 'a'\ndirectory = 'd/{date}'", "unknown field {date}"),
        (FLOW + "[[flow.mask]]\naccept = '(.)'\ndirectory = 'd/{1:03d}'", 'text, which "03d" cannot format'),
        (FLOW + "filename = 'WHATFN'", "a keyword of sr3"),
        (FLOW + "[[flow.source]]\nexchange = 'x'", 'flow "model", source 1, url: this key is required'),
        (FLOW + "[[flow.source]]\nurl = 'http://host'", "the URL must start with one of amqp://"),
        (FLOW + "[[flow.source]]\nurl = 'amqp://u:hunter2/x@host'", "not a valid URL"),
        (
            FLOW + "[[flow.source]]\nurl = 'amqp://u:${UNSET_NAME}@host'",
            "url: the environment variable UNSET",
        ),
        (FLOW + "download = false\ndiscard = true", '"discard" needs download = true'),
        (
            FLOW + "[[flow.publish]]\nurl = 'memory://'\nbase_url = 'http://a'\nbase_dir = 'b'",
            "base_dir must be",
        ),
        (FLOW + FLOW, '2 flows are named "model"'),
        ('[[flow]]\nname = "model"', '"directory" is missing'),
        ('[[flow]]\nname = "model"\ndirectory = "."', "a feed could overwrite the settings file"),
        ('[[flow]]\nname = "model"\ndirectory = "{name}"', "a feed could overwrite the settings file"),
        ('state = "data/state"\n' + FLOW, "a feed could overwrite the state directory"),
        ('plugins = "data/code"\n' + FLOW, "a feed could overwrite the plugins"),
        ("instances = 2\n" + FLOW, "several instances need a journal"),
        ("flow = 3", "expected a table"),
        ("[[flow]\n", "not valid TOML"),
        (FLOW + '[[flow.mask]]\naccept = "\\.txt"', "'single quotes'"),
        (FLOW.encode("utf-16"), "save it as UTF-8"),
        (b"#" * 5_000_000, "may not be larger than 4 MiB"),
    ],
    ids=lambda value: value[-40:] if isinstance(value, str) else "bytes",
)
def test_a_mistake_is_named_with_its_place_and_no_secret(load, text, message):
    with pytest.raises(SettingsError) as raised:
        load(text)
    assert message in str(raised.value)
    assert "hunter2" not in str(raised.value)


def test_a_root_cannot_reach_the_state_through_a_link(load, tmp_path):
    (tmp_path / "data").symlink_to(tmp_path)
    with pytest.raises(SettingsError, match="could overwrite"):
        load(FLOW)


def test_a_missing_file_is_named():
    with pytest.raises(SettingsError, match=r"absent\.toml: No such file"):
        Settings.load(Path("absent.toml"))


def test_settings_never_show_a_password(load):
    settings = load('[[remote]]\nurl = "https://host"\npassword = "hunter2"\n' + FLOW + SOURCE)
    assert "hunter2" not in f"{settings!r} {settings} {settings.model_dump()}"


def test_quantities_read_as_people_write_them():
    assert [parse_duration(text) for text in ("90s", "1h30m", "7D", 2, "250ms")] == [
        90,
        5400,
        604800,
        2,
        0.25,
    ]
    assert [parse_size(text) for text in ("2GiB", "500kB", "1.5 mb", 7)] == [2**31, 500_000, 1_500_000, 7]

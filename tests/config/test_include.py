import json
import signal

import pytest

from pump import Pump, Settings, SettingsError
from tests.support.process import PumpProcess


def flow(name, more=""):
    return f'[[flow]]\nname = "{name}"\ndirectory = "data/{name}"\n{more}\n'


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(main, **files):
        for name, text in {"main": main, **files}.items():
            file = tmp_path / f"{name.replace('__', '/')}.toml"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
        return Settings.load("main.toml")

    return load


def test_included_tables_follow_in_order_with_paths_from_their_own_files(load, tmp_path):
    settings = load(
        'include = ["feeds/*.toml"]\n' + flow("main"),
        feeds__b='include = "more/c.toml"\n' + flow("b", '[[flow.source]]\nwatch = "in"'),
        feeds__a=flow("a") + '[[remote]]\nurl = "sftp://host"\nkey = "id"\n',
        feeds__more__c='[[task]]\nname = "c"\ncommand = ["./c.sh"]\nbase_path = "here"\n' + flow("c"),
    )
    assert [(each.name, each.root) for each in settings.flow] == [
        ("main", f"{tmp_path}/data/main"),
        ("a", f"{tmp_path}/feeds/data/a"),
        ("b", f"{tmp_path}/feeds/data/b"),
        ("c", f"{tmp_path}/feeds/more/data/c"),
    ]
    assert settings.flow[2].source[0].watch == tmp_path / "feeds/in"
    assert settings.remote[0].key == tmp_path / "feeds/id"
    assert (settings.task[0].cwd, settings.task[0].base_path) == (
        f"{tmp_path}/feeds/more",
        tmp_path / "feeds/more/here",
    )
    assert (settings.state, settings.plugins) == (tmp_path / "main.state", tmp_path / "plugins")


def test_a_file_is_read_once_however_often_it_is_matched(load):
    settings = load('include = ["*.toml", "a.toml"]\n' + flow("main"), a='include = "b.toml"', b=flow("b"))
    assert [each.name for each in settings.flow] == ["main", "b"]


def test_files_may_repeat_a_remote(load):
    remote = '[[remote]]\nurl = "https://host"\nrate = 1\n'
    assert load('include = "a.toml"\n' + remote, a=remote + flow("a")).remote[0].rate == 1


@pytest.mark.parametrize(
    ("inner", "message"),
    [
        (flow("a", "miror = true"), 'feeds/a.toml: flow "a": unknown key "miror"'),
        ("[[remote]]\nrate = 1", "feeds/a.toml: remote 1, url: this key is required"),
        (flow("a", 'tasks = ["gone"]'), 'feeds/a.toml: flow "a": there is no task "gone"'),
        (flow("a", 'flatten = "${UNSET_NAME}"'), 'feeds/a.toml: flow "a", flatten: the environment'),
        ("[[flow]", "feeds/a.toml: this is not valid TOML"),
        (
            'monitor = "8642"',
            "feeds/a.toml: an included file has only flow, task, set, remote and include, no",
        ),
        (flow("main"), '2 flows are named "main", in main.toml and feeds/a.toml'),
        ('[[remote]]\nurl = "https://host/"\nrate = 2', "is not the same in main.toml and feeds/a.toml"),
        ('include = "../main.toml"', "this is a cycle: main.toml -> feeds/a.toml -> main.toml"),
        ('include = "none/*.toml"', 'feeds/a.toml: include: "none/*.toml" matches no file'),
        ('include = "../feeds"', 'matches no file: write "../feeds/*.toml"'),
        ("include = 3", "feeds/a.toml: include: expected paths in quotes"),
        ('[[flow]]\nname = "a"\ndirectory = "."', "a feed could overwrite an included file"),
        ('include = "../**/*.toml"', 'a feed could write a file that include = "../**/*.toml" reads'),
    ],
    ids=range(14),
)
def test_a_mistake_names_the_file_that_has_it(load, inner, message):
    main = 'include = "feeds/*.toml"\n[[remote]]\nurl = "https://host"\n' + flow("main")
    with pytest.raises(SettingsError) as raised:
        load(main, feeds__a=inner)
    [line] = str(raised.value).splitlines()
    assert message in line


def test_include_is_refused_where_nothing_would_read_it(tmp_path):
    with pytest.raises(ValueError, match="is for a settings file"):
        Settings(state=tmp_path, include=["a.toml"])


async def test_a_reload_sees_added_and_removed_files(load, tmp_path):
    settings = load('include = "feeds/*.toml"', feeds__a=flow("a"), feeds__b=flow("b"))
    async with Pump(settings) as pump:
        (tmp_path / "feeds/b.toml").unlink()
        (tmp_path / "feeds/c.toml").write_text(flow("c"))
        assert sorted(await pump.reload()) == ["b", "c"]
        assert list((await pump.status()).flows) == ["a", "c"]


def test_instances_see_included_files_and_their_reload(tmp_path, database):
    (tmp_path / "feeds").mkdir()
    (tmp_path / "feeds/a.toml").write_text(flow("a"))

    def flows():
        pumps = json.loads(pump.command("status", "--json").stdout)["pumps"]
        return [each["flows"] for each in pumps]

    with PumpProcess(
        tmp_path, f'journal = "{database.url}"\ninstances = 2\ninclude = "feeds/*.toml"'
    ) as pump:
        pump.eventually(lambda: flows() == [["a"]] * 2)
        (tmp_path / "feeds/b.toml").write_text(flow("b"))
        pump.signal(signal.SIGHUP)
        pump.eventually(lambda: flows() == [["a", "b"]] * 2)


def test_files_may_not_differ_in_the_password_within_a_remotes_url(load):
    with pytest.raises(SettingsError, match="is not the same in") as raised:
        load(
            'include = "a.toml"\nremote.url = "sftp://u:first@host"', a='remote.url = "sftp://u:second@host/"'
        )
    assert "first" not in str(raised.value) and "second" not in str(raised.value)

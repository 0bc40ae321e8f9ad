import json

import pytest
from click.testing import CliRunner

from pump.cli import main

FLOW = '[[flow]]\nname = "f"\ndirectory = "data"\n'
SOURCE = '[[flow.source]]\nurl = "amqp://pump:hunter2@localhost"\n'


@pytest.fixture
def pump(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def pump(command, text, *arguments):
        (tmp_path / "s.toml").write_text(text)
        return CliRunner().invoke(main, [command, "s.toml", *arguments], catch_exceptions=False)

    return pump


@pytest.mark.parametrize("command", ["check", "run"])
def test_all_mistakes_are_told_at_once(pump, command):
    text = f"""
log_levle = "info"
{FLOW}miror = false
batch = 0
hooks = "absent:Hook"
flatten = "${{UNSET_NAME}}"
{SOURCE}directory = "elsewhere"
topics = ["*.WXO-DD.obs.#"]
[[flow]]
name = "g"
download = false
tasks = ["tidy", "untidy"]
[[task]]
name = "crop"
command = ["no-such-program"]
[[task]]
name = "tidy"
command = ["true", "{{colour}}"]
"""
    result = pump(command, text)
    causes = [
        "UNSET_NAME is not set",
        'flow "f", source 1: unknown key "directory"',
        'flow "f", batch: expected greater',
        'flow "f": unknown key "miror"',
        'unknown key "log_levle"',
        'flow "g": there is no task "untidy"',
        "unknown field {colour}",
        'flow "f": cannot import "absent"',
        'task "crop": there is no program "no-such-program"',
        "has no prefix",
    ]
    assert result.exit_code == 2
    assert [cause for cause in causes if cause not in result.stderr] == []
    assert len(result.stderr.splitlines()) == len(causes)
    assert "hunter2" not in result.stderr


def test_one_mistake_is_not_told_again_by_what_depends_on_it(pump):
    text = FLOW + "tasks = 'a'\n[[task]]\nname = 'a'\ncommand = ['true', '{day}']\nmatch = '(?P<day>'\n"
    [line] = pump("check", text).stderr.splitlines()
    assert "not a regular expression" in line


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (FLOW + 'monitor = "8642"', 'key "monitor": it belongs at the top of the file'),
        (FLOW + SOURCE + "mirror = false", 'key "mirror": it belongs in [[flow]], above the first'),
        (FLOW + 'topics = "v03.#"', "it belongs in [[flow.source]] of a broker"),
        (FLOW + SOURCE + 'topic = "v03.#"', 'unknown key "topic" (did you mean "topics"?)'),
        (FLOW + '[[source]]\nurl = "amqp://localhost"', "its heading is [[flow.source]]"),
        (FLOW + SOURCE + 'password = "hunter2"', "it belongs in [[remote]]"),
        (FLOW + SOURCE + 'subtopic = "obs.#"', "each with its prefix"),
        (FLOW.replace("data", "data/${YYYYMMDD}"), "write {now:%Y%m%d}"),
        (FLOW.replace('= "f"', '=\u00a0"f"'), "there is a no-break space (U+00A0): type a plain space"),
        (FLOW.replace('"f"', "\u201cf\u201d"), "type a plain quote"),
        (FLOW.replace("data", "data/${%Y%m%d}"), "write {now:%Y%m%d}"),
        ('[[task]]\nname = "t"\ncommand = ["${UNSET_NAME}"]', "UNSET_NAME is not set"),
        ('include = "${UNSET_NAME}/*.toml"', "UNSET_NAME is not set"),
        (f"```toml\n{FLOW}```\n", "a Markdown fence"),
    ],
    ids=range(14),
)
def test_a_newcomers_mistake_gets_its_cure(pump, text, message):
    result = pump("check", text)
    [line] = result.stderr.splitlines()
    assert (result.exit_code, message in line, "hunter2" in line) == (2, True, False), line


@pytest.mark.parametrize(
    ("topic", "warned"),
    [
        *((topic, True) for topic in ("*.WXO-DD.obs.#", "obs.#", "v02.obs.#")),
        *(
            (topic, False)
            for topic in ("#", "*.#", "v02.#", "v02.post.*.obs.#", "*.post.#", "v03.obs", "own.#")
        ),
    ],
)
def test_a_topic_without_a_prefix_is_valid_but_warned_of(pump, topic, warned):
    publish = '[[flow.publish]]\nurl = "memory://"\ntopic_prefix = "own"\n'
    result = pump("check", f'{FLOW}{SOURCE}topics = "{topic}"\n{publish}', "--json")
    assert result.exit_code == 0
    assert ("warnings" in json.loads(result.stdout), "has no prefix" in result.stderr) == (warned, warned)


@pytest.mark.parametrize(
    ("arguments", "path"),
    [
        (["https://host/a/b%20c.txt#top"], "a/b c.txt"),
        (["https://host/a/b/c.txt", "--base-url", "https://host/a"], "b/c.txt"),
        (["https://host/get?file=x.grib"], "x.grib"),
        (["https://other/a/b.txt"], None),
    ],
    ids=range(4),
)
def test_path_takes_a_whole_url(pump, tmp_path, arguments, path):
    masks = "[[flow.mask]]\naccept = '/get$'\nfilename = '{query[file]}'\n[[flow.mask]]\naccept = '//host/'"
    result = pump("check", FLOW + masks, "--json", "--path", *arguments)
    assert json.loads(result.stdout)["path"] == (path and f"{tmp_path}/data/{path}")


@pytest.mark.parametrize(
    ("plugin", "options", "message"),
    [
        ("cleanup", 'age = "3d"', "the options are max_age, MaxAge, and this task has age"),
        ("cleanup:DataCleaner", 'MaxAge = "@age"', '"3 days" is not a duration'),
        ("rename", "Pattern = '(a)', Replacement = '\\2'", "invalid group reference"),
    ],
    ids=range(3),
)
def test_wrong_options_of_a_built_in_plugin_are_found(pump, plugin, options, message):
    task = f'[[task]]\nname = "t"\nplugin = "{plugin}"\nmatch = "."\noptions = {{ {options} }}\n'
    result = pump("check", 'vars = { age = "3 days" }\n' + FLOW + task)
    assert (result.exit_code, message in result.stderr) == (2, True)


def test_a_misspelt_command_gets_a_suggestion(pump):
    assert "Did you mean 'status'?" in pump("stauts", FLOW).stderr


def test_an_unusable_state_directory_names_its_key(pump):
    assert 'with state = "..."' in pump("status", 'state = "s.toml/state"\n' + FLOW).stderr

import json
import tomllib
from pathlib import Path

import jsonschema
import pytest
from click.testing import CliRunner

from pump.cli import main

PROJECT = Path(__file__).parents[2]
FLOW = '[[flow]]\nname = "f"\n'


def pump(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_each_preset_is_listed_and_written_with_its_comments():
    listing = pump("init").stdout
    for preset in PROJECT.glob("settings/*.toml"):
        assert f"\n{preset.stem} " in listing
        assert pump("init", preset.stem).exit_code == 0
        text = Path(preset.name).read_text()
        assert text.startswith("# ")
        assert f"settings/{preset.name}" not in text
        assert tomllib.loads(text) == tomllib.loads(preset.read_text())
    assert Path("plugins/workers/to_netcdf.py").exists()


def test_init_never_overwrites():
    Path("plugins/workers").mkdir(parents=True)
    for name in ("mine.toml", "plugins/workers/to_netcdf.py"):
        Path(name).write_text("mine")
    refused = pump("init", "gfs", "mine.toml")
    assert (refused.exit_code, "is there already" in refused.stderr) == (1, True)
    assert pump("init", "forecast").exit_code == 0
    assert Path("mine.toml").read_text() == Path("plugins/workers/to_netcdf.py").read_text() == "mine"


def test_an_unknown_preset_gets_a_suggestion():
    result = pump("init", "datamrt")
    assert (result.exit_code, 'did you mean "datamart"' in result.stderr) == (2, True)


@pytest.fixture(scope="module")
def validator():
    schema = json.loads(pump("schema").stdout)
    jsonschema.Draft7Validator.check_schema(schema)
    return jsonschema.Draft7Validator(schema)


def test_the_schema_takes_every_shipped_file_and_example(validator):
    texts = [file.read_text() for file in PROJECT.glob("settings/**/*.toml")]
    for page in (PROJECT / "README.md", *PROJECT.glob("docs/*.md")):
        blocks = (block.partition("```")[0] for block in page.read_text().split("```toml\n")[1:])
        texts += [block for block in blocks if "[[flow]]" in block or "[[task]]" in block]
    assert len(texts) > 40
    for text in texts:
        validator.validate(tomllib.loads(text))


def test_the_schema_takes_values_as_people_write_them(validator):
    text = """
include = "feeds/*.toml"
monitor = 8642
[flow]
name = "f"
verify = "Size"
batch = "${BATCH}"
give_up = "1h30m"
keep_size = "1.5 GB"
strip = 2
tasks = ["a", ["b", "c"]]
hooks = ["a:B", { use = "a:B", options = { n = 1 } }]
source = { url = "mqtt://host", mqtt_version = 5, map = "knmi" }
send = { url = "file:///out", temporary = false }
mask = { accept = ".", query = { file = "grib" }, bbox = [0, 0, 1.5, 2] }
"""
    validator.validate(tomllib.loads(text))


@pytest.mark.parametrize(
    "text",
    [
        'monitr = "8642"',
        '[[flow]]\ndirectory = "data"',
        FLOW + 'monitor = "8642"',
        FLOW + "batch = 0",
        FLOW + 'mirror = "perhaps"',
        FLOW + 'verify = "hash"',
        FLOW + 'give_up = "3 days"',
        FLOW + 'keep_size = "big"',
        FLOW + 'source = { url = "amqp://host", subtopic = "#" }',
        FLOW + 'source = { watch = "in", topics = "#" }',
        FLOW + "mask = { accept = 3 }",
        '[[task]]\nname = "t"\ncommand = "gzip {path}"',
    ],
    ids=range(12),
)
def test_the_schema_refuses_a_mistake(validator, text):
    assert not validator.is_valid(tomllib.loads(text))


def test_the_schema_explains_each_key(validator):
    tables = [validator.schema, *validator.schema["definitions"].values()]
    assert [key for each in tables for key, one in each["properties"].items() if not one["description"]] == []


@pytest.mark.parametrize(
    ("words", "offered"), [("sta", "status"), ("init gf", "gfs"), ("run x --dr", "--drain")]
)
def test_a_shell_gets_completions(words, offered):
    count = str(len(words.split()))
    variables = {"_PUMP_COMPLETE": "bash_complete", "COMP_WORDS": f"pump {words}", "COMP_CWORD": count}
    assert CliRunner().invoke(main, env=variables, prog_name="pump").stdout == f"plain,{offered}\n"

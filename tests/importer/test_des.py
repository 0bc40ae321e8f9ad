"""The tags and variables that DES's manual names."""

import pytest

from pump import Settings
from pump.importer import des

FILE = """<SNOW_P><Processing><AOI name="alps" active="yes" sleepFactor="2">
<Task name="map" type="{kind}" active="yes" priority="NORM">{tags}</Task>
</AOI></Processing></SNOW_P>"""
SCRIPT = "<Command>sh</Command><Parameter>map.sh</Parameter>"


@pytest.fixture
def task(tmp_path):
    def imported(tags, kind="cmd"):
        (file := tmp_path / "SNOW_P.processor_config.xml").write_text(FILE.format(kind=kind, tags=tags))
        (settings := tmp_path / "des.toml").write_text(des.convert(file, "/des"))
        return Settings.load(settings).tasks["map"]

    return imported


@pytest.mark.parametrize("tag", ["FileType", "ProductType"])
def test_either_tag_chooses_the_files_and_may_name_the_processor(task, tag):
    match = task(f"{SCRIPT}<{tag}>TR$PROCESSOR.*.trigger</{tag}>").match
    assert match.search("alps/SNOW_P/TRSNOW_P.1.trigger")
    assert not match.search("alps/SNOW_P/TROTHER.1.trigger")


def test_the_working_directory_is_filled_in(task):
    assert (
        str(task(f"{SCRIPT}<Parameter>$CWD/in</Parameter>").parameters[0])
        == "{base_path}/{aoi}/{processor}/in"
    )
    assert task("<Parameter>a.B</Parameter><Out>$CWD</Out>", "class").options == {"Out": "/des/alps/SNOW_P"}


@pytest.mark.parametrize(
    ("tag", "scheduled"),
    [
        ("<RunOnTrigger>true</RunOnTrigger>", False),
        ("<StopDate>2020-01-01</StopDate>", False),
        ("<RunOnTrigger>false</RunOnTrigger>", True),
    ],
)
def test_a_task_that_waits_for_something_does_not_run_every_minute(task, tag, scheduled):
    assert bool(task(SCRIPT + tag).schedule) == scheduled

"""Plugins and settings of the Data Exchange Server, as they are."""

import subprocess

import pytest
from click.testing import CliRunner

from pump import Kind, SettingsError
from pump.cli import main
from pump.importer import des
from pump.service.checks.preflight import preflight
from tests.workflow.support import start, task

INTERFACE = """
    package des;
    public interface Step {
        int process(String base, String aoi, String processor, String name, java.util.Hashtable table,
                    Object[] args, String[] files);
    }
"""
PLUGIN = """
    package org.example;
    import java.nio.file.*;
    public class Tell implements des.Step {
        public int process(String base, String aoi, String processor, String name, java.util.Hashtable table,
                           Object[] args, String[] files) {
            String line = String.join("|", aoi, processor, name, (String) table.get("Prefix"),
                java.util.Arrays.toString(args), java.util.Arrays.toString(files));
            try {
                Files.writeString(Path.of("notes"), line + "\\n",
                    StandardOpenOption.CREATE, StandardOpenOption.APPEND);
            } catch (java.io.IOException error) {
                throw new RuntimeException(error);
            }
            return Integer.parseInt((String) args[1]);
        }
    }
"""
XML = """\ufeff<?xml version="1.0" encoding="UTF-8"?>
<Processor name="modis">
  <AOI name="alps" active="yes">
    <Distribution name="push"/>
    <TaskGroup name="daily" type="serial">
      <Task name="tell all" type="class" active="yes" priority="MAX">
        <Command>class</Command>
        <FileType>S.*\\.txt</FileType>
        <Parameter>org.example.Tell</Parameter>
        <Parameter>1</Parameter>
        <Parameter>$YEAR {é}</Parameter>
        <Prefix>$AOI &amp; co</Prefix>
      </Task>
      <Task name="script" type="cmd" active="yes">
        <Command>sh</Command>
        <Parameter>./note</Parameter>
        <Parameter>@mySleep</Parameter>
        <RunOnTrigger>yes</RunOnTrigger>
      </Task>
    </TaskGroup>
    <Task name="off" type="class" active="no">
      <Parameter>edu.eurac.distributionserver.tasks.generic.FileRename</Parameter>
      <FilePrefix>RENAME</FilePrefix>
    </Task>
  </AOI>
</Processor>
"""


@pytest.fixture(scope="module")
def jars(tmp_path_factory):
    folder = tmp_path_factory.mktemp("jars")
    (folder / "Step.java").write_text(INTERFACE)
    (folder / "Tell.java").write_text(PLUGIN)
    subprocess.run(["javac", "-d", ".", "Step.java", "Tell.java"], cwd=folder, check=True)
    (folder / "plugins").mkdir()
    for package in ("des", "org"):
        subprocess.run(["jar", "cf", f"plugins/{package}.jar", package], cwd=folder, check=True)
    return folder / "plugins"


async def test_an_imported_file_runs_its_java_class_and_its_script(site, jars, monkeypatch):
    monkeypatch.setenv("mySleep", "7")
    (site.directory / "plugins").symlink_to(jars)
    for name in ("alps/modis/S1.txt", "alps/modis/S2 ü.txt", "alps/modis/xS3.txt", "other/modis/S4.txt"):
        site.write(f"base/{name}")
    text = des.convert(site.write("modis.processor_config.xml", XML.replace("\n", "\r\n")), "base")
    for left in ("<Distribution> push is left out", "<RunOnTrigger> is left out", "no value for mySleep"):
        assert left in text
    settings = site.configure(text.replace("* * * * *", "0 0 29 2 *"))
    assert (settings.tasks["off"].plugin, settings.tasks["off"].active) == ("rename", False)
    async with site.running():
        await start(site, "tell_all")
    assert site.notes == [
        "alps|modis|tell_all|alps & co|[org.example.Tell, 1, 2025 {é}]"
        "|[base/alps/modis/S1.txt, base/alps/modis/S2 ü.txt]",
        "base alps modis 7",
    ]


async def test_a_java_code_is_kept_whole_and_an_exception_is_a_crash(site, jars):
    (site.directory / "plugins").symlink_to(jars)
    lines = 'java = "org.example.Tell"', 'parameters = ["{code}"]', 'key = "code"', "attempts = 1"
    async with site.running(task("a", *lines, "ok_exit_codes = [1]")):
        await start(site, "a", code="256")
        await start(site, "a", code="x")
    wide, thrown = site.seen(Kind.JOB_DEAD)
    assert wide.detail == "exit code 256"
    assert "NumberFormatException" in thrown.last_line
    assert site.notes[0].endswith("|null")


def test_a_class_that_no_jar_has_is_found_by_the_check(site, jars):
    (site.directory / "plugins").symlink_to(jars)
    preflight(site.configure(task("a", 'java = "org.example.Tell"')))
    with pytest.raises(SettingsError, match=r'has the class "org\.example\.Absent"'):
        preflight(site.configure(task("a", 'java = "org.example.Absent"')))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("<Task>\n<Command>", "not valid XML.*line 2"),
        ('<!DOCTYPE a [<!ENTITY b "c">]><Task>&b;</Task>', "not valid XML"),
        ("<Download/>", "no <Task>.*<Download> is left out"),
        ('<Task name="a"><Command>x</Command><FileType>(</FileType></Task>', "task a is left out"),
    ],
)
def test_a_file_that_cannot_be_imported_is_refused_with_the_cause(site, text, message):
    with pytest.raises(SettingsError, match=message):
        des.convert(site.write("p.xml", text))


def test_several_files_are_imported_into_a_folder_and_none_is_overwritten(site):
    words = ["import", *(str(site.write(f"{name}.xml", XML)) for name in "ab"), "--to", str(site.data)]
    assert CliRunner().invoke(main, words).exit_code == 0
    assert 'processor = "modis"' in (site.data / "b.toml").read_text()
    site.write("data/a.toml", "edited")
    assert "would be overwritten" in CliRunner().invoke(main, words).stderr
    assert (site.data / "a.toml").read_text() == "edited"

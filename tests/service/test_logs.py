"""The log of `pump run`."""

import json
import logging
import subprocess
import sys

import pytest

from pump import Event, Kind, PumpError, Settings
from pump.cli import logs
from pump.events import Events
from tests.servers.base import PROJECT

FORGERY = "a\n2026-01-01T00:00:00.000Z INFO f: delivered b\r\x1b[2K\u2028\x85\udce9"


@pytest.fixture
def write(tmp_path):
    """`write(*events, **settings)` logs events, or calls functions that log."""
    events = Events()

    def write(*entries, **settings):
        with logs.writing(Settings(state=tmp_path, **settings), events):
            for entry in entries:
                entry() if callable(entry) else events.emit(entry, b"hush")

    return write


def hook_complains():
    try:
        raise ValueError(FORGERY)
    except ValueError:
        logging.getLogger("hook").exception("cannot load %s from sftp://u:hush@host/", FORGERY)


def test_a_file_name_cannot_forge_a_line(write, capfd):
    write(Event(Kind.DELIVERED, "f", FORGERY, path=FORGERY), hook_complains)
    text = capfd.readouterr().err
    lines = [line for line in text.splitlines() if not line.startswith("    | ")]
    assert [line.split()[1:3] for line in lines] == [["INFO", "f:"], ["ERROR", "hook:"]]
    assert text.replace("\n", "").isprintable()
    assert "hush" not in text


def test_json_is_one_object_a_line_without_the_record(write, capfd):
    write(Event(Kind.DELIVERED, "f", FORGERY, item=7), hook_complains, log_format="json")
    text = capfd.readouterr().err
    event, record = map(json.loads, text.splitlines())
    assert (event["level"], event["kind"], event["subject"], event["item"]) == (
        "info",
        "delivered",
        FORGERY,
        7,
    )
    assert "record" not in event
    assert (record["logger"], record["level"]) == ("hook", "error")
    assert "ValueError" in record["traceback"]
    assert "hush" not in text


def test_the_level_decides_which_events_have_a_line(write, capfd):
    events = [Event(kind) for kind in (Kind.REJECTED, Kind.DELIVERED, Kind.RETRY, Kind.DEAD)]
    for count, level in enumerate(("error", "warning", "info", "DEBUG"), start=1):
        write(*events, log_level=level)
        assert len(capfd.readouterr().err.splitlines()) == count


def test_files_rotate_and_no_line_is_lost_at_the_exit(write, tmp_path, capfd):
    file = tmp_path / "logs/pump.log"
    write(
        *(Event(Kind.DELIVERED, "f", str(n)) for n in range(5000)),
        log_file=file,
        log_file_size="20kB",
        log_file_count=2,
    )
    assert len(capfd.readouterr().err.splitlines()) == 5000
    files = sorted(file.parent.iterdir(), reverse=True)
    assert [each.name for each in files] == ["pump.log.2", "pump.log.1", "pump.log"]
    assert all(each.stat().st_size <= 20_000 for each in files)
    kept = [int(line.split()[-1]) for each in files for line in each.read_text().splitlines()]
    assert kept == list(range(kept[0], 5000))


def test_a_log_file_that_cannot_be_written_is_named(write, tmp_path):
    with pytest.raises(PumpError, match="cannot write the log_file"):
        write(log_file=tmp_path)


BLOCKED = """
import sys
from pump import Event, Kind, Settings
from pump.cli import logs
from pump.events import Events

events = Events()
with logs.writing(Settings(state="unused"), events):
    for _ in range(3 * logs.MOST_WAITING):
        events.emit(Event(Kind.DELIVERED, "f", "x" * 50))
    print("done", flush=True)
    sys.stdin.readline()
"""


@pytest.mark.parametrize("reader_returns", [True, False])
def test_a_blocked_stderr_holds_up_neither_the_work_nor_the_exit(reader_returns):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", BLOCKED], cwd=PROJECT, text=True, **pipes) as process:
        assert process.stdout.readline() == "done\n"
        if reader_returns:
            assert "lines were dropped" in process.communicate("\n", timeout=60)[1]
        else:
            process.stdin.close()
        assert process.wait(60) == 0

"""`pump fetch`, as a user runs it."""

import gzip
import os
import pty
import random
import re
import signal
import subprocess

import pytest
from click.testing import CliRunner

from pump.cli.fetch import fetch as command
from pump.errors import PumpError, SettingsError
from pump.service.fetch import tally
from tests.servers.base import HOST, PROJECT, free_port
from tests.servers.nginx import Nginx
from tests.support.grib import OLD, levels, wgrib2_file
from tests.support.process import PUMP, PumpProcess, run_pump
from tests.support.waiting import eventually


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    """The current directory, which is empty."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    return tmp_path / "here"


def fetch(*arguments, fails=None, **options):
    """Run the command in this process, and return all that it says."""
    result = CliRunner().invoke(command, list(map(str, arguments)), **options)
    assert type(result.exception) is (fails or type(None)), (result.output, result.exception)
    return result.output + str(result.exception or "")


def serve(server, name, content, mtime=OLD):
    (file := server.directory / name).parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content)
    os.utime(file, (mtime, mtime))
    return server.url + name


def files(directory):
    return {str(f.relative_to(directory)): f.read_bytes() for f in directory.rglob("*") if f.is_file()}


def test_files_of_several_schemes_land_under_their_names(nginx, vsftpd, tmp_path, here):
    (tmp_path / "local file").write_bytes(b"c")
    (tmp_path / "netrc").write_text(f"machine {HOST} login {vsftpd.user} password {vsftpd.password}")
    urls = [serve(nginx, "x/a", b"a"), serve(vsftpd, "b", b"b"), (tmp_path / "local file").as_uri()]
    result = run_pump("fetch", *urls, urls[0] + "#again")
    assert (result.returncode, result.stdout, result.stderr) == (0, "3 files fetched.\n", "")
    assert files(here) == {"a": b"a", "b": b"b", "local file": b"c"}
    assert [each.authorization for each in nginx.requests()] == [""]  # netrc is not for plain HTTP
    assert fetch(*urls) == "0 files fetched, and 3 there already.\n"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_list_reads_as_people_save_it(nginx, tmp_path, here, encoding):
    a, b = serve(nginx, "a", b"a"), serve(nginx, "é b", b"b")
    (tmp_path / "list").write_bytes(f"{a}\r\n\r\n# old\r\n  {b}\t# new\r\n{a}".encode(encoding))
    fetch("--list", tmp_path / "list", "--to", "new/{data}")
    assert files(here) == {"new/{data}/a": b"a", "new/{data}/é b": b"b"}


def test_two_urls_that_want_one_name_are_refused_before_any_download(nginx, here):
    urls = [serve(nginx, "first", b""), serve(nginx, "x/a", b"x"), serve(nginx, "y/a", b"y")]
    assert re.search(r"x/a and .*y/a would both land as .*--mirror", fetch(*urls, fails=SettingsError))
    said = fetch("--mirror", f"{urls[1]}?secret=1", f"{urls[1]}?secret=2", fails=SettingsError)
    assert "differ only in their queries" in said and "secret" not in said
    assert "is also a directory" in fetch("--mirror", *urls, nginx.url + "x", fails=SettingsError)
    assert not nginx.requests()
    fetch("--mirror", *urls)
    assert files(here) == {"first": b"", "x/a": b"x", "y/a": b"y"}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("a.grib2", "line 2: not a URL"),
        ("http://127.0.0.1:1/data/", "line 2: .* names a directory"),
        ("gopher://127.0.0.1/a", 'cannot fetch "gopher:"'),
        ("http://127.0.0.1:1/a/%2E%2E/b", r"\.\."),
    ],
)
def test_a_bad_line_is_named_and_nothing_is_fetched(nginx, line, cause):
    assert re.search(cause, fetch("--list", "-", input=f"{nginx.url}a\n{line}\n", fails=SettingsError))
    assert not nginx.requests()


def test_a_bad_pattern_names_its_option():
    assert "--select: '*a' is not a regular" in fetch("file:///a", "--select", "*a", fails=SettingsError)


def test_a_second_run_fetches_only_what_is_missing_or_has_changed(nginx, here):
    urls = [serve(nginx, name, b"old") for name in ("same", "deleted", "edited", "updated", "x/other")]
    fetch(*urls)
    (here / "deleted").unlink()
    (here / "edited").write_bytes(b"bad")
    serve(nginx, "updated", b"new", OLD + 1)
    urls[-1] = serve(nginx, "y/other", b"new")
    assert fetch(*urls) == "4 files fetched, and 1 there already.\n"
    assert files(here) == dict.fromkeys(["same", "deleted", "edited"], b"old") | dict.fromkeys(
        ["updated", "other"], b"new"
    )


def test_another_selection_is_another_file(nginx, here):
    wgrib2_file(nginx.directory / "f", ["TMP:2 m", "RH:2 m", "VIS:sfc"])
    for select, wanted in ([":RH:"], [1]), ([], [0, 1, 2]), ([":VIS:", ":TMP:"], [0, 2]), ([":RH:"], [1]):
        arguments = nginx.url + "f", *(f"--select={pattern}" for pattern in select)
        assert fetch(*arguments) == "1 file fetched.\n"
        assert levels(here / "f") == wanted
    assert "1 there already" in fetch(*arguments)
    assert "matches ':TEMP:'" in fetch(nginx.url + "f", "--select=:TEMP:", fails=PumpError)


def test_unpacked_names_count_in_collisions(nginx, here):
    url = serve(nginx, "a.gz", gzip.compress(b"a"))
    assert "would both land" in fetch("--unpack", url, nginx.url + "x/a", fails=SettingsError)
    fetch("--unpack", url)
    assert files(here) == {"a": b"a"}


def test_files_that_keep_failing_are_given_up_and_named(nginx, relay, here, monkeypatch):
    monkeypatch.setattr(tally, "GIVE_UP", 1.0)
    monkeypatch.setattr(tally, "WINDOW", 20)
    monkeypatch.setattr("pump.flow.pipeline.STOP_TIMEOUT", 0.1)
    silent = relay(nginx.port)
    silent.silence()
    away = [f"http://{HOST}:{port}/{port}-{n}" for port in [free_port()] for n in range(50)]
    bad = [nginx.url + "missing", f"http://{HOST}:{silent.port}/silent", *away]
    said = fetch(serve(nginx, "good", b"a"), *bad, fails=PumpError)
    assert all(f"\n{url}: " in said for url in bad)
    assert "missing: 404" in said and "52 files failed" in said
    assert files(here) == {"good": b"a"}
    assert (
        fetch(nginx.url + "good", serve(nginx, "missing", b"b")) == "1 file fetched, and 1 there already.\n"
    )


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill"])
def test_a_run_that_is_stopped_is_resumed_within_the_file(stack, tmp_path, here, number):
    slow = tmp_path / "slow"
    # Further connections are slower still, or they could finish the file in the seconds that a stop allows.
    limits = f"""
        set $asked "";
        if (-f {slow}) {{ set $asked "slow$http_range"; }}
        if ($asked = slow) {{ set $limit_rate 1m; }}
        if ($asked ~ ^slowbytes) {{ set $limit_rate 50k; }}
    """
    nginx = stack.enter_context(Nginx(limits))
    content = random.Random(0).randbytes(2**20) * 12
    urls = serve(nginx, "small", b"a"), serve(nginx, "large", content)
    slow.touch()
    terminal, its_end = pty.openpty()
    stack.callback(os.close, terminal)
    env = os.environ | {"PYTHONPATH": str(PROJECT), "TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen([*PUMP, "fetch", *urls], stdout=its_end, stderr=its_end, env=env) as process:
        stack.callback(process.kill)
        os.close(its_end)
        shown = bytearray()
        while not re.search(rb"large .*[2-9]\.\d/12\.6 MB", shown):  # its bar
            shown += os.read(terminal, 65536)
        process.send_signal(number)
    assert process.returncode == (1 if number == signal.SIGINT else -number)
    slow.unlink()
    before = len(eventually(nginx.requests))
    assert fetch(*urls) == "1 file fetched, and 1 there already.\n"
    assert files(here) == {"small": b"a", "large": content}
    assert sum(each.sent for each in nginx.requests()[before:] if each.range) < len(content)
    assert not any(each.status == 200 and each.sent == len(content) for each in nginx.requests())


def test_two_fetches_share_a_directory(nginx, relay, here, stack):
    silent = relay(nginx.port)
    silent.silence()
    serve(nginx, "a", b"a")
    env = os.environ | {"PYTHONPATH": str(PROJECT)}
    with subprocess.Popen([*PUMP, "fetch", f"http://{HOST}:{silent.port}/a"], env=env) as first:
        stack.callback(first.kill)
        eventually(lambda: list(here.parent.glob("cache/pump/fetch/*/control.sock")))
        fetch(serve(nginx, "b", b"b"))
        silent.resume()
    assert (first.returncode, files(here)) == (0, {"a": b"a", "b": b"b"})


FLOW = """
[[remote]]
url = "{url}"
token = "{token}"

[[flow]]
name = "in"
directory = "data"
tasks = ["note"]
mask = [{{ reject = "unwanted" }}]

[[task]]
name = "note"
command = ["cp", "{{path}}", "{{path}}.seen"]
"""


def test_urls_go_through_a_flow_whether_it_runs_or_not(nginx, tmp_path):
    pump = PumpProcess(tmp_path / "service", FLOW.format(url=nginx.url, token=nginx.token))
    through = "--settings", pump.settings, "--flow", "in"
    serve(nginx, "a", b"a"), serve(nginx, "b", b"b")
    assert fetch(*through, nginx.url + "token/a") == "1 file fetched.\n"
    with pump:
        pump.eventually((tmp_path / "service/settings.state/control.sock").exists)
        said = fetch(*through, nginx.url + "token/b", nginx.url + "unwanted", fails=PumpError)
        assert "1 file fetched" in said and "unwanted: rejected: mask 1" in said
    assert files(tmp_path / "service/data/token") == {"a": b"a", "a.seen": b"a", "b": b"b", "b.seen": b"b"}

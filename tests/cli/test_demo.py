import re
import sys
import urllib.request

from tests.servers.base import PROJECT, free_port, listening
from tests.support.process import Process, run_pump


def test_the_demo_runs_the_whole_job_and_leaves_nothing(tmp_path):
    result = run_pump("demo", cwd=tmp_path, env={"TMPDIR": str(tmp_path), "http_proxy": "http://127.0.0.1:1"})
    assert (result.returncode, result.stderr) == (0, "")
    summary = {
        meaning.strip(): int(count) for count, meaning in re.findall(r"(?m)^ +(\d+) +(.+)$", result.stdout)
    }
    assert summary["files verified and delivered"] == summary["republished"] == 173
    assert summary["damaged on the way, and retried"] == summary["task run after it"] == 1
    assert not list(tmp_path.iterdir())


def test_the_demo_keeps_running_behind_the_page(tmp_path):
    port = free_port()
    command = [sys.executable, "-m", "pump", "demo", "--watch", "--port", port]
    with Process(command, tmp_path / "log", {"PYTHONPATH": str(PROJECT)}) as demo:
        demo.eventually(lambda: listening(port))
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/") as page:
            assert b"<html" in page.read()
        assert demo.stop() == 0

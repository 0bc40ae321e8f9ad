"""The helpers that a NEMO_Nowcast system imports."""

import http.server
import threading

import pytest

from pump import WorkerError
from pump.workflow.workers.compat.nemo_nowcast import Config, Message, get_web_data
from pump.workflow.workers.compat.nemo_nowcast.fileutils import FilePerms, atomic_save, iter_find_files


@pytest.fixture
def server():
    """It gives its `answers` in turn: a status and the bytes that it sends of a promised five."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = server.answers.pop(0)
            self.send_response(status)
            self.send_header("Content-Length", "5")
            self.end_headers()
            self.wfile.write(body)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/file"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_a_download_is_tried_again_after_an_error_or_a_cut(server):
    server.answers = [(503, b"later"), (200, b"wh"), (200, b"whole")]
    assert get_web_data(server.url, "test", wait_retry_max=0.01) == b"whole"


def test_a_download_that_is_given_up_is_a_failure_and_leaves_the_old_file(server, tmp_path):
    server.answers = [(200, b"wh")] * 3
    (file := tmp_path / "file").write_text("old")
    with pytest.raises(WorkerError, match="cannot download"):
        get_web_data(server.url, "test", file, wait_retry_max=0.01, wait_exponential_max=0.025)
    assert (list(tmp_path.iterdir()), file.read_text()) == ([file], "old")


def test_file_helpers(tmp_path):
    assert int(FilePerms(user="wr", group="rx", other="r")) == 0o654
    with pytest.raises(ValueError, match="only r, w and x"):
        FilePerms(user="rq")
    with atomic_save(file := tmp_path / "a.nc", file_perms=0o640) as stream:
        stream.write(b"one")
    with pytest.raises(KeyError), atomic_save(file) as stream:
        stream.write(b"two")
        raise KeyError
    assert (file.read_text(), FilePerms.from_path(file)) == ("one", FilePerms("rw", "r"))
    assert list(iter_find_files(str(tmp_path), "*")) == [str(file)]


def test_a_config_loads_a_file_and_a_message_survives_its_text(tmp_path, monkeypatch):
    monkeypatch.setenv("PLACE", "/opt")
    (file := tmp_path / "nowcast.yaml").write_text("python: $(NOWCAST.ENV.PLACE)/python")
    (config := Config()).load(file)
    assert (config["python"], config.file) == ("/opt/python", file)
    message = Message("model", "success", {"a": [1]})
    assert Message.deserialize(message.serialize()) == message

"""sr3's dated polls, and the names that its senders upload under."""

import pytest


@pytest.mark.parametrize(
    ("path", "polled"),
    [("/run.${YYYYMMDD}/${HH}", "run.{time:%Y%m%d}/{time:%H}/"), ("/${YYYYMMDD-1d}", "{time[-1d]:%Y%m%d}/")],
)
def test_a_dated_poll_gets_time_fields(home, path, polled):
    flow = home.convert(f"post_broker amqp://me@a\npollUrl https://b/out\npath {path}", "poll")
    assert flow["source"] == [{"poll": f"https://b/out/{polled}"}]
    assert home.settings.flow[0].source[0].base_url == "https://b/out/"
    assert [(each["base_url"], each["base_dir"]) for each in flow["publish"]] == [("https://b/out", "/out")]


@pytest.mark.parametrize(
    ("inflight", "temporary"),
    [(".tmp", "{name}.tmp"), (".", ".{name}"), ("tmp/", "tmp/{name}"), ("NONE", False), ("umask", None)],
)
def test_a_senders_inflight_is_its_temporary_name(home, inflight, temporary):
    home.convert(f"broker amqp://me@a\nsendTo ftp://b/\ndirectory /in\ninflight {inflight}", "sender")
    assert home.settings.flow[0].send[0].temporary == temporary

"""A note is there only if it is true."""

import pytest

START = "broker amqps://example.org/\nqueueName q\ndirectory /data\n"
POLL = "post_broker amqp://a\npollUrl sftp://b/out\npost_baseUrl https://c/\ndownload on\ndirectory /www\n"


@pytest.mark.parametrize(
    "lines",
    [
        "delete_source off",
        "overwrite true",
        "report False\nreport_exchange xs",
        "report on\nreport off",
        "permCopy\ntimeCopy yes\ntlsRigour strict\nbyteRateMax 0",
        "download off\noverwrite off\npermDefault 640",
        "identity md5\nrename x",
        "runStateThreshold_lag 1m\nnodupe_driver redis\nto_clusters ALL",
    ],
)
def test_what_pump_does_anyway_leaves_nothing_to_do(home, lines):
    home.convert(START + lines)
    assert "To do" not in home.notes


@pytest.mark.parametrize(
    "line", ["delete_source on", "overwrite off", "queueBind off", "timeCopy off", "dry_run"]
)
def test_what_pump_does_otherwise_is_to_be_checked(home, line):
    home.convert(START + line)
    assert f"To do or check: case.conf:4: {line.split()[0]}: pump " in home.notes


def test_both_ways_to_say_discard_have_effect(home):
    assert home.convert(START + "discard True\ndelete_destination on")["discard"]
    assert "Not needed" not in home.notes


def test_a_poll_that_downloads_and_deletes_is_a_move(home):
    assert home.convert(POLL + "delete on", "poll")["delete_at_origin"]
    assert "delete" not in home.notes


def test_a_move_that_could_lose_a_file_deletes_nothing_and_says_why(home):
    assert "delete_at_origin" not in home.convert(POLL + "mirror off\ndelete on", "poll")
    assert 'delete: the origin keeps its files: "delete_at_origin" could lose a file' in home.notes


def test_a_watch_that_polls_is_read_as_often_and_as_deep(home):
    flow = home.convert("post_broker amqp://a\npath /nfs\nforce_polling\nsleep 10\nrecursive off", "watch")
    assert flow["source"] == [{"watch": "/nfs", "recursive": False, "rescan": "10s"}]


def test_a_flow_does_the_work_that_its_options_name(home):
    flow = home.convert(
        "callback gather.file\ncallback post.message\npost_broker amqp://a\npath /www", "flow"
    )
    assert (flow["source"], flow.get("hooks")) == ([{"watch": "/www"}], None)

import json
import tomllib
from codecs import BOM_UTF8

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pump.errors import SettingsError
from pump.importer import COMPONENTS, convert
from pump.importer.options import KNOWN

BROKER = "broker amqps://example.org/\n"
TYPICAL = """\
broker amqps://example.org/
topicPrefix v02.post
queueName q_${BROKER_USER}.${PROGRAM}.${CONFIG}.myorg
expire 10m
subtopic *.WXO-DD.a.#
subtopic *.WXO-DD.b.#
mirror True
strip 2
discard True
messageAgeMax 1h30m
directory /data
reject .*\\.tmp
accept .*
"""


def test_a_typical_subscriber_carries_over(home):
    assert home.convert(TYPICAL) == {
        "name": "case",
        "directory": "/data",
        "mirror": True,
        "strip": "^(?:[^/]*/){2}",
        "discard": True,
        "max_age": "90m",
        "sundew_extension": True,
        "operations": ["create", "remove", "link", "directory", "rename"],
        "source": [
            {
                "url": "amqps://anonymous:anonymous@example.org/",
                "exchange": "xpublic",
                "queue": "q_anonymous.subscribe.case.myorg",
                "expire": "10m",
                "topics": ["v02.post.*.WXO-DD.a.#", "v02.post.*.WXO-DD.b.#"],
            }
        ],
        "mask": [{"reject": r"^.*\.tmp"}, {"accept": ".*"}],
    }
    assert "To do" not in home.notes


@pytest.mark.parametrize(
    "saved",
    [
        BOM_UTF8 + TYPICAL.replace("\n", "\r\n").encode(),
        TYPICAL.replace("\n", "\r"),
        TYPICAL.replace(" ", " \t").replace("\n", " \n\n\t").strip(),
        "\n".join(f"{key.upper()} {value}" for key, value in map(str.split, TYPICAL.splitlines())),
        TYPICAL.replace("True", "YES").replace("1h30m", "1H30m"),
        TYPICAL.replace("queueName", "queue_name").replace("topicPrefix", "topic_prefix"),
        "# Montréal\n".encode("latin-1") + TYPICAL.encode(),
        TYPICAL + "colour blue\n",
    ],
    ids=["windows", "cr", "tabs", "upper", "values", "v2", "comment", "unknown"],
)
def test_a_file_as_people_save_it_imports_like_a_clean_one(home, saved):
    assert home.convert(saved) == home.convert(TYPICAL)


@pytest.mark.parametrize(
    ("line", "note"),
    [
        ("on_file load.py", "on_file load.py: pump does not run version 2 plugins"),
        ("miror True", 'miror: unknown option (did you mean "mirror"?)'),
        ("report True", "report: pump sends no reports"),
        ("instances 5", "instances: one pump process"),
        ("expire 1h", "expire: it has no effect"),
        ("strip 1", "strip: it has no effect"),
    ],
)
def test_what_does_not_carry_over_is_listed_with_its_line(home, line, note):
    home.convert(TYPICAL + line)
    assert f"case.conf:14: {note}" in home.notes


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (BROKER + "accept *.txt", r"case.conf:2: accept: '\*.txt' is not a regular expression"),
        (BROKER + "accept", "case.conf:2: accept: a value is missing"),
        (BROKER + "expire soon", "case.conf:2: expire: expected a duration"),
        (BROKER + "batch many", "case.conf:2: batch: expected a whole number"),
        (BROKER + "include nothing.inc", "case.conf:2: include: there is no file nothing.inc"),
        (BROKER + "include case.conf", "case.conf:2: include: case.conf includes itself"),
        ("subtopic #\n" + BROKER, "case.conf:1: subtopic: no broker"),
        ("broker example.org", "case.conf:1: broker: expected a URL"),
        ("broker ${NOT_SET}", "case.conf:1: broker: set the environment variable NOT_SET"),
        ("hello", "case.conf: there is no broker line"),
        (BROKER.encode() + b"directory /\xe9", "case.conf:2: this is not UTF-8"),
        (BROKER.encode("utf-16"), "case.conf:1: this is not UTF-8"),
        ("#" * 2**21, "larger than 1 MiB"),
        (TYPICAL + "post_broker amqp://a\npost_baseUrl http://a", "case.conf: .* discard deletes"),
    ],
    ids=range(14),
)
def test_what_cannot_be_imported_is_refused_with_its_place(home, text, cause):
    with pytest.raises(SettingsError, match=cause):
        convert(home.write("subscribe/case.conf", text))


def test_defaults_and_includes_are_read_in_order(home):
    home.write("default.conf", BROKER + "mirror True\ndeclare env TOP=/srv")
    home.write("shared.inc", "reject .*x\ndirectory ${TOP}/in")
    flow = home.convert("directory /first\naccept .*a\ninclude shared.inc\naccept .*")
    assert flow["mirror"] is False  # a subscriber's own default comes after default.conf
    assert flow["mask"] == [
        {"accept": "^.*a", "directory": "/first"},
        {"reject": "^.*x"},
        {"accept": ".*", "directory": "/srv/in"},
    ]


def test_no_secret_is_printed(home, monkeypatch):
    monkeypatch.setenv("OUTPUT", "amqp://feeder:SECRET@out.example.org/")
    home.write(
        "credentials.conf",
        "ftp://me:SECRET@ftp.example.org passive\nhttps://api.example.org bearer_token=SECRET\n"
        "s3://id:SECRET@bucket\nsftp://me@sftp.example.org ssh_keyfile=/keys/id\nSECRET",
    )
    flow = home.convert(
        "declare env WORD=SECRET\nbroker amqps://me:${WORD}/#@SECRET@example.org/\npost_broker ${OUTPUT}\n"
        "post_baseUrl ftp://me:SECRET@example.org/?key=SECRET\napi_key SECRET\nset a.password SECRET\n"
        "amqp://me:SECRET@example.org\ndirectory /data"
    )
    assert "SECRET" not in home.text
    assert flow["source"][0]["url"] == "amqps://me:${BROKER_PASSWORD}@example.org/"
    assert flow["publish"][0]["url"] == "amqp://feeder:${BROKER_PASSWORD_2}@out.example.org/"
    ftp, api, sftp = home.settings.remote
    assert api.token_file.name == "https-api.example.org.token"
    assert (ftp.password_file.name, str(sftp.key)) == ("ftp-me@ftp.example.org.password", "/keys/id")


def test_a_random_queue_name_is_found_in_sr3s_cache(home):
    assert "queue" not in home.convert(BROKER)["source"][0]
    assert "To take over the backlog" in home.notes
    cache = home.path / ".cache/sr3/subscribe/case"
    cache.mkdir(parents=True)
    (cache / "subscribe.case.anonymous.qname").write_text("q_old")
    assert home.convert(BROKER)["source"][0]["queue"] == "q_old"
    template = "q_${BROKER_USER}.${COMPONENT}.${CONFIG}.${QUEUESHARE}"
    saved = [
        {"broker": f"amqps://anonymous@{host}/", "queue": {"name": f"q_{host}", "template": template}}
        for host in ("other.org", "example.org")
    ]
    (cache / "subscriptions.json").write_text(json.dumps(saved))
    assert home.convert(BROKER)["source"][0]["queue"] == "q_example.org"


def test_each_subtopic_takes_the_broker_and_exchange_above_it(home):
    flow = home.convert(
        "broker amqp://me@a\nexchangeSuffix in\nsubtopic x.#\nbroker amqp://b\nexchange xs\ntopic y"
    )
    assert [(source["exchange"], source["topics"]) for source in flow["source"]] == [
        ("xs_me_in", ["v03.x.#"]),
        ("xs", ["y"]),
    ]


def test_every_mqtt_session_is_taken_over(home):
    flow = home.convert(
        "broker mqtts://me@a\nqueueName q\ntopicPrefix v03.post\nsubtopic +/obs/#\ninstances 2"
    )
    common = {"url": "mqtts://me:${BROKER_PASSWORD}@a", "exchange": "xs_me", "topics": ["v03/post/+/obs/#"]}
    assert flow["source"] == [common | {"queue": f"q_i0{number}", "share": "q"} for number in (1, 2)]


@pytest.mark.parametrize(
    ("events", "operations"),
    [("create,modify", "create rename"), ("-delete|link", "create directory rename")],
)
def test_file_events_become_operations(home, events, operations):
    assert home.convert(f"{BROKER}fileEvents {events}")["operations"] == operations.split()


def test_a_sarra_announces_its_copies_on_every_output(home):
    flow = home.convert(
        f"{BROKER}topicPrefix v02.post\ndirectory /www/in\npost_broker amqp://me@a\npost_baseUrl sftp://a/www\n"
        "post_broker amqp://me@b\npost_exchange xs\npost_exchangeSuffix 2\npost_format v02",
        "sarra",
    )
    keys = "exchange", "base_url", "base_dir", "format", "topic_prefix"
    assert [[publish[key] for key in keys] for publish in flow["publish"]] == [
        ["xs_me", "sftp://a/www", "/www", "v03", "v02.post"],
        ["xs_2", "sftp://a/www", "/www", "v02", "v02.post"],
    ]


def test_a_shovel_passes_duplicates_and_a_winnow_drops_them(home):
    text = f"{BROKER}post_broker amqp://me@a"
    shovel, winnow = home.convert(text, "shovel"), home.convert(text, "winnow")
    assert (shovel["download"], shovel["duplicates"]) == (False, "keep")
    assert (winnow["download"], winnow.get("duplicates"), winnow["remember"]) == (False, None, "5m")


def test_a_watch_skips_files_in_flight(home):
    text = "post_broker amqp://me@a\npost_baseUrl https://a/\npost_baseDir /www\npath /www/out\n"
    assert home.convert(text + "inflight 30", "watch")["source"] == [{"watch": "/www/out", "settle": "30s"}]
    assert home.convert(text + "inflight .tmp", "watch")["mask"] == [{"reject": r"\.tmp$"}, {"accept": ".*"}]


def test_each_watched_directory_keeps_its_announced_paths(home):
    paths = "path /w\npath /w/x/y\npath /elsewhere"
    home.convert(f"post_broker amqp://a\npost_baseUrl https://a/\npost_baseDir /w\n{paths}", "watch")
    assert [
        (flow.name, flow.publish[0].base_url, str(flow.publish[0].base_dir)) for flow in home.settings.flow
    ] == [
        ("case", "https://a/", "/w"),
        ("case-2", "https://a/", "/w"),
        ("case-3", "https://a/", "/"),
    ]


@pytest.mark.parametrize(
    ("url", "path", "polled", "base_dir"),
    [
        ("sftp://me@b/", "/out/2.5km", "sftp://me@b/out/2.5km/", "/"),
        ("sftp://me@b/", "out", "sftp://me@b/~/out/", "/~"),
        ("sftp://me@b/out", "/out/x", "sftp://me@b/out/x/", "/out"),
        ("https://b/out", "/x", "https://b/out/x/", "/out"),
    ],
)
def test_a_poll_keeps_its_directory_and_announced_paths(home, url, path, polled, base_dir):
    flow = home.convert(f"post_broker amqp://me@a\npollUrl {url}\npath {path}\nsleep 120", "poll")
    assert (flow["source"], flow["max_file_age"]) == ([{"poll": polled, "every": "2m"}], "30d")
    assert [(each["base_url"], each["base_dir"]) for each in flow["publish"]] == [(url, base_dir)]


def test_a_poll_does_not_announce_the_removal_of_files_that_age_off_the_server(home):
    assert home.convert("post_broker amqp://me@a\npollUrl sftp://b/", "poll")["operations"] == ["create"]


def test_masks_without_a_broker_are_imported_with_a_note(home):
    assert "source" not in home.convert("directory /d")
    assert "nothing will arrive until you add a [[flow.source]]" in home.notes


@pytest.mark.parametrize(("directory", "url"), [("/in/x", "sftp://me@b/"), ("in/x", "sftp://me@b/~/")])
def test_a_sender_uploads_to_the_same_directories(home, directory, url):
    flow = home.convert(f"{BROKER}sendTo sftp://me@b\ndirectory {directory}", "sender")
    assert (flow["directory"], flow["mask"][0]["directory"]) == ("outgoing", "outgoing/in/x")
    assert (flow["send"], flow["discard"]) == ([{"url": url}], True)


def test_the_component_of_a_loose_file_is_told_by_its_options(home):
    file = home.path / "loose.conf"
    file.write_text("post_broker amqp://me@a\npath /www")
    assert "taken for a watch configuration" in convert(file)


VALUES = [
    "",
    "0",
    "1",
    "on",
    "none",
    "2h",
    "/a",
    ".*",
    "(",
    "{",
    "'\"\\",
    "${1}",
    "${%",
    "${X}",
    "${CCCC}",
    "²",
]
VALUES += ["amqp://a", "mqtt://a:b@c", "sftp://a/b", "file:", "WHATFN:", "env A=b", "a{99999999999}", "\x01"]


@settings(
    max_examples=200, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
@given(
    st.sampled_from(sorted(COMPONENTS)),
    st.lists(st.tuples(st.sampled_from(sorted(KNOWN)), st.sampled_from(VALUES)), min_size=3, max_size=8),
)
def test_any_configuration_is_imported_or_refused_by_name(home, component, lines):
    start = f"{BROKER}post_broker amqp://a\npath /a\npollUrl ftp://a\nsendTo ftp://a\n"
    file = home.write(f"{component}/case.conf", start + "\n".join(map(" ".join, lines)))
    try:
        assert tomllib.loads(convert(file))["flow"][0]["name"] == "case"
    except SettingsError as error:
        assert "case.conf" in str(error)

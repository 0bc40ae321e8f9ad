"""pump as a WIS2 client: a process between real brokers and caches."""

import base64
import functools
import gzip
import json
import random
import re
import signal
import uuid
from datetime import UTC, datetime

import pytest
from paho.mqtt.client import CallbackAPIVersion, Client

from tests.servers.base import HOST, PROJECT, program
from tests.servers.mosquitto import Mosquitto
from tests.servers.nginx import Nginx
from tests.support.feed import Feed, listing, missing
from tests.support.process import Process, PumpProcess
from tests.support.waiting import eventually

TOPIC = "cache/a/wis2/xx-test/data/core/weather/surface-based-observations/synop"
BY_DATA_ID = 'mirror = false\nfilename = "{data_id}"'


def notification(file, base_url, *, rel="canonical", point=None, topic=TOPIC, **properties):
    """A topic and a body, written from WMO's standard alone."""
    body = {
        "id": str(uuid.uuid4()),
        "conformsTo": ["http://wis.wmo.int/spec/wnm/1/conf/core"],
        "type": "Feature",
        "geometry": point and {"type": "Point", "coordinates": point},
        "properties": {
            "data_id": file.rel_path,
            "datetime": None,
            "pubtime": datetime.fromtimestamp(file.published, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
            "integrity": {"method": "sha512", "value": base64.b64encode(file.sha512).decode()},
            **properties,
        },
        "links": [{"rel": rel, "href": base_url + file.rel_path, "length": file.size}],
    }
    return topic, json.dumps(body)


def source(url, more=""):
    return f'[[flow.source]]\nurl = "{url}"\ntopics = "cache/a/wis2/#"\n{more}\n'


def counts(pump, flow="wis2"):
    return json.loads(pump.command("status", "--json").stdout)["flows"][flow]


def settled(pump, received, flow="wis2"):
    """The flow's counts, once it has received this many and has nothing left to do."""

    def done():
        found = counts(pump, flow)
        return found["received"] >= received and not found["waiting"] and found

    return pump.eventually(done)


def fetched(cache):
    return [request.uri for request in cache.requests() if request.status == 200]


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def cache(nginx):
    return Feed(nginx.directory, nginx.url)


@pytest.fixture
def run(tmp_path, stack):
    """Start pump on these settings, and return when all its sources have subscribed."""

    def run(settings):
        pump = stack.enter_context(PumpProcess(tmp_path, settings))
        sources = len(re.findall(r"(?m)^\[\[flow.source]]", settings))
        pump.eventually(lambda: len(re.findall(r"\bconnected\b", pump.log)) >= sources)
        return pump

    return run


@pytest.fixture
def start(run, mosquitto):
    def start(flow="", tables="", more=""):
        return run(
            f'[[flow]]\nname = "wis2"\ndirectory = "data"\n{flow}\n{source(mosquitto.url, more)}{tables}'
        )

    return start


@pytest.fixture
def listener(stack):
    """What is announced on a second broker, as a plain client sees it."""
    broker, messages, subscribed = stack.enter_context(Mosquitto()), [], []
    client = Client(CallbackAPIVersion.VERSION2)
    client.username_pw_set(broker.user, broker.password)
    client.on_message = lambda _client, _data, message: messages.append(
        (message.topic, json.loads(message.payload))
    )
    client.on_subscribe = lambda *_: subscribed.append(True)
    client.connect(HOST, broker.port)
    client.subscribe("#", 1)
    client.loop_start()
    stack.callback(client.loop_stop)
    stack.callback(client.disconnect)
    eventually(lambda: subscribed)
    output = f'[[flow.publish]]\nurl = "{broker.url}"\nformat = "wnm"\nbase_url = "https://mirror.invalid/"\n'
    return output, messages


def test_two_brokers_and_three_caches_with_one_down_deliver_each_file_once(run, mosquitto, stack, tmp_path):
    """With the settings that pump ships, pointed at local servers."""
    brokers = [mosquitto, stack.enter_context(Mosquitto())]
    caches = [stack.enter_context(Nginx()) for _ in range(3)]
    files = Feed(tmp_path / "origin", "").write_many(2000, size=200)
    for number, cache in enumerate(caches):
        (cache.directory / f"cache{number}").symlink_to(tmp_path / "origin")
    caches[0].stop()
    local = iter(broker.url for broker in brokers)
    shipped = (PROJECT / "settings/wis2.toml").read_text()
    settings = re.sub(r'(?m)^url = ".*"', lambda _: f'url = "{next(local)}"', shipped)
    assert "globalbroker" not in settings
    pump = run(settings)

    links = [f"{cache.url}cache{number}/" for number, cache in enumerate(caches)]
    shuffled = random.Random(1)
    for first in range(0, 2000, 500):
        messages = [
            notification(f, link) for f in files[first : first + 500] for link in shuffled.sample(links, 3)
        ]
        for broker in brokers:
            broker.publish(messages)

    found = settled(pump, 12_000, "synop")
    data = tmp_path / "data/wis2/xx-test"
    assert not missing(files, data)
    assert listing(data) == {file.rel_path for file in files}
    assert (found["delivered"], found["duplicate"], found["dead"]) == (2000, 10_000, 0)
    assert len(fetched(caches[1]) + fetched(caches[2])) == 2000


def test_another_cache_is_tried_when_the_first_lacks_or_spoils_the_file(start, mosquitto, cache, data):
    pump = start(BY_DATA_ID)
    files = [cache.write("lacking", b"right"), cache.write("spoilt", b"right")]
    cache.write("bad/spoilt", b"wrong")
    mosquitto.publish(notification(f, cache.base_url + folder) for folder in ("bad/", "") for f in files)
    assert settled(pump, 4)["delivered"] == 2
    assert not missing(files, data)


def test_an_update_replaces_the_file_and_a_late_copy_does_not_undo_it(start, mosquitto, cache, data):
    pump = start(BY_DATA_ID)
    old = cache.write("one/a.bufr", b"old")._replace(rel_path="a.bufr")
    new = cache.write("two/a.bufr", b"new")._replace(rel_path="a.bufr")
    mosquitto.publish([notification(old, cache.base_url + "one/")])
    pump.eventually(lambda: old.is_in(data))
    mosquitto.publish([notification(new, cache.base_url + "two/", rel="update")])
    pump.eventually(lambda: new.is_in(data))
    mosquitto.publish([notification(old, cache.base_url + "one/")])
    assert settled(pump, 3)["delivered"] == 2
    assert new.is_in(data)


@pytest.mark.parametrize(
    ("operations", "left"), [("", {"a.bufr"}), ('operations = ["create", "remove"]', set())]
)
def test_a_deletion_is_obeyed_only_when_allowed(start, mosquitto, cache, data, operations, left):
    pump = start(operations)
    file = cache.write("a.bufr", b"withdrawn")
    mosquitto.publish([notification(file, cache.base_url)])
    pump.eventually(lambda: file.is_in(data))
    deletion = notification(file._replace(published=file.published + 1), cache.base_url, rel="deletion")
    late_copy = notification(file, cache.base_url)
    mosquitto.publish([deletion, late_copy])
    assert settled(pump, 3)["dead"] == 0
    assert listing(data) == left


def test_an_update_and_a_deletion_from_another_cache_find_the_file(start, mosquitto, cache, stack, data):
    pump, other = start('operations = ["create", "remove"]'), stack.enter_context(Nginx())
    old = cache.write("one/a.bufr", b"old")
    mosquitto.publish([notification(old, cache.base_url, data_id="a")])
    pump.eventually(lambda: old.is_in(data))
    pump.stop()
    pump.start()
    new = Feed(other.directory, other.url).write("two/a.bufr", b"new")
    mosquitto.publish([notification(new, other.url, rel="update", data_id="a")])
    pump.eventually(lambda: new._replace(rel_path=old.rel_path).is_in(data))
    assert listing(data) == {old.rel_path}
    withdrawn = new._replace(published=new.published + 1)
    mosquitto.publish([notification(withdrawn, other.url, rel="deletion", data_id="a")])
    pump.eventually(lambda: not listing(data))


def test_masks_choose_by_place_property_and_topic(start, mosquitto, cache, data):
    masks = """
        [[flow.mask]]
        reject = ".*"
        properties = { producer = "^trial$" }
        [[flow.mask]]
        accept = ".*"
        topic = "/synop$"
        bbox = [-141, 41, -52, 84]
    """
    pump = start(tables=masks)
    cases = {
        "inside": {"point": [-75, 45], "producer": "real"},
        "nowhere": {},
        "outside": {"point": [2, 48]},
        "trial": {"point": [-75, 45], "producer": "trial"},
        "other": {"point": [-75, 45], "topic": TOPIC.replace("synop", "temp")},
    }
    mosquitto.publish(
        notification(cache.write(name, b"x"), cache.base_url, **case) for name, case in cases.items()
    )
    assert settled(pump, 5)["rejected"] == 3
    assert listing(data) == {"inside", "nowhere"}


def test_a_malformed_message_goes_to_the_dead_list_and_the_next_proceeds(start, mosquitto, cache, data):
    pump = start(BY_DATA_ID)
    file = cache.write("a.bufr", b"good")
    bad = [
        (TOPIC, b"\xff{"),
        notification(file, cache.base_url, rel="item"),
        notification(file, cache.base_url, pubtime="yesterday"),
        notification(file, cache.base_url, data_id="../escaped"),
    ]
    mosquitto.publish([*bad, notification(file, cache.base_url)])
    assert settled(pump, 5)["dead"] == 4
    assert file.is_in(data)
    assert not (data.parent / "escaped").exists()
    assert "no canonical, update or deletion link" in pump.command("retry list", "--json").stdout


def test_inline_content_saves_the_download_unless_it_is_bad(start, mosquitto, nginx, cache, data):
    pump = start()
    contents = {
        "good": ("gzip", gzip.compress(b"right")),
        "wrong": ("base64", b"wrong"),
        "cut": ("gzip", gzip.compress(b"right")[:12]),
        "bomb": ("gzip", gzip.compress(bytes(3_000_000))),
    }
    files = [cache.write(name, b"right") for name in contents]
    mosquitto.publish(
        notification(
            f, cache.base_url, content={"encoding": how, "value": base64.b64encode(raw).decode(), "size": 5}
        )
        for f, (how, raw) in zip(files, contents.values(), strict=True)
    )
    settled(pump, 4)
    assert not missing(files, data)
    assert sorted(fetched(nginx)) == ["/bomb", "/cut", "/wrong"]


def test_a_copy_is_announced_as_a_cache_would(start, mosquitto, cache, listener):
    output, republished = listener
    pump = start(tables=output)
    topic, body = notification(cache.write("obs/a.bufr", b"x"), cache.base_url, point=[-75, 45])
    mosquitto.publish([(topic, body)])
    [(new_topic, copy)], original = pump.eventually(lambda: republished), json.loads(body)
    assert new_topic == topic
    assert copy["id"] != original["id"]
    assert copy["links"] == [{"rel": "canonical", "href": "https://mirror.invalid/obs/a.bufr", "length": 1}]
    assert (copy["properties"], copy["geometry"]) == (original["properties"], original["geometry"])


def test_wmos_subscriber_downloads_what_pump_announces(run, mosquitto, nginx, stack, tmp_path, data):
    configuration = {
        "broker": mosquitto.url,
        "subscribe_topics": ["cache/a/wis2/#"],
        "storage": {"type": "fs", "options": {"basedir": str(data)}},
    }
    (tmp_path / "pywis.yml").write_text(json.dumps(configuration))  # JSON is YAML too
    command = [program("pywis-pubsub", PROJECT / ".venv/pywis/bin"), "subscribe", "--download"]
    command += ["--config", tmp_path / "pywis.yml", "--verbosity", "DEBUG"]
    pywis = stack.enter_context(Process(command, tmp_path / "pywis.log", {"HOME": str(tmp_path)}))
    pywis.wait_for_log("(?i)subscribed")
    feed = Feed(nginx.directory, nginx.url)
    files = [feed.write("obs/été 1.bufr", bytes(range(256)) * 9), feed.write("inline.bufr", b"\xff\0small")]
    run(f"""
[[flow]]
name = "node"
download = false
[[flow.source]]
watch = "{nginx.directory}"
settle = "0.1s"
[[flow.publish]]
url = "{mosquitto.url}"
format = "wnm"
topic = "{TOPIC}"
base_url = "{nginx.url}"
inline = 100
""")
    pywis.eventually(lambda: not missing(files, data))


@pytest.mark.parametrize(("fault", "version"), [("kill", "5"), ("kill", "3.1.1"), ("restart", "5")])
def test_nothing_is_lost_when_pump_is_killed_or_the_broker_restarts(
    start, mosquitto, cache, data, listener, fault, version
):
    output, republished = listener
    pump = start("batch = 10", output, f'mqtt_version = "{version}"')
    files = cache.write_many(900)
    for first in range(0, 900, 300):
        pump.signal(signal.SIGSTOP)  # so that a backlog is under way when the fault comes
        mosquitto.publish(notification(file, cache.base_url) for file in files[first : first + 300])
        pump.signal(signal.SIGCONT)
        pump.eventually(functools.partial(files[first].is_in, data))
        if fault == "kill":
            pump.kill()
            pump.start()
        else:
            mosquitto.restart()

    paths = {file.rel_path for file in files}
    pump.eventually(lambda: {body["properties"]["data_id"] for _, body in republished[:]} == paths)
    assert settled(pump, 0)["dead"] == 0
    assert not missing(files, data)
    assert listing(data) == paths

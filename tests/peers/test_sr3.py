"""pump among its neighbours: sr3 on either side of it, another pump, and a broker like Datamart's."""

import os

import pytest

from tests.support.feed import Collector, Feed, listing, missing
from tests.support.process import PumpProcess
from tests.support.sr3 import Sr3

FORMATS = ("v02", "v03")
SCHEMES = ("https", "sftp")
ROUTES = [(scheme, format) for scheme in SCHEMES for format in FORMATS]
ODD_NAMES = ["a b.csv", "a#b", "100%", "a%41", "a?b=c&d", "a+b", "X:Y:Z", "é.xml", "n" * 255, "é" * 127 + "n"]
ODD_NAMES += ["a b/c#d/e?f/g+h/*/é/file", "{date}", "$HOME;x", "-rf", "ends with a space "]
NOT_IN_V02 = ["a%20b", "a%23b"]  # it writes a space and # like this, and has no escape for %


@pytest.fixture
def bases(nginx, openssh):
    """The URLs of nginx's directory."""
    return {"https": nginx.tls_url, "sftp": f"{openssh.login_url}{nginx.directory}/"}


@pytest.fixture
def remotes(nginx, openssh):
    return f"""
[[remote]]
url = "{nginx.tls_url}"
ca = "{nginx.tls.ca}"

[[remote]]
url = "{openssh.login_url}"
key = "{openssh.key}"
known_hosts = "{openssh.known_hosts}"
"""


def flow(name, directory, url, exchange):
    return f"""
[[flow]]
name = "{name}"
directory = "{directory}"

[[flow.source]]
url = "{url}"
exchange = "{exchange}"
"""


def output(url, exchange, base_url, format):
    return f"""
[[flow.publish]]
url = "{url}"
exchange = "{exchange}"
base_url = "{base_url}"
format = "{format}"
"""


def start(stack, directory, settings):
    pump = stack.enter_context(PumpProcess(directory, settings))
    pump.eventually(lambda: pump.log.count(": connected") >= settings.count("[[flow.source]]"))
    return pump


def holds_exactly(directory, files):
    assert missing(files, directory) == []
    assert listing(directory) == {file.rel_path for file in files}
    return True


def samples(feed, folder):
    contents = {"obs/a.txt": b"hello", "obs/é b.txt": b"odd", "empty": b"", "model/a": os.urandom(1_500_000)}
    return [feed.write(f"{folder}/{name}", content) for name, content in contents.items()]


def test_pump_downloads_what_sr3_posts(tmp_path, stack, vhost, nginx, bases, remotes):
    pump = start(stack, tmp_path, remotes + flow("main", "data", vhost.url, "xpublic"))
    sr3, posted, files = Sr3(tmp_path / "sr3", vhost), Collector(vhost, "xpublic"), []
    for scheme, format in ROUTES:
        some = samples(Feed(nginx.directory, None), f"{scheme}-{format}")
        sr3.post(nginx.directory, bases[scheme], [file.rel_path for file in some], format=format)
        files += some
    pump.eventually(lambda: holds_exactly(tmp_path / "data", files))
    seen = {
        (m.fields["baseUrl"].partition(":")[0], m.topic[:3], m.body[:1] == b"{") for m in posted.messages()
    }
    assert seen == {(scheme, format, format == "v03") for scheme, format in ROUTES}
    for file in files:
        times = [
            (directory / file.rel_path).stat().st_mtime for directory in (nginx.directory, tmp_path / "data")
        ]
        assert times[1] == pytest.approx(times[0], abs=0.001)


def test_sr3_downloads_what_pump_republishes(tmp_path, stack, vhost, nginx, openssh, bases, remotes):
    settings, subscribers = remotes + flow("main", nginx.directory / "relayed", vhost.url, "xpublic"), {}
    for scheme, format in ROUTES:
        name = f"{scheme}-{format}"
        vhost.declare_exchange(name)
        settings += output(vhost.url, name, f"{bases[scheme]}relayed/", format)
        sr3 = Sr3(tmp_path / f"sr3-{name}", vhost, ca=nginx.tls.ca, openssh=openssh)
        subscribers[name] = sr3.subscribe(tmp_path / name, format=format, exchange=name, queue=f"q_{name}")
    pump = start(stack, tmp_path, settings)
    feed = Feed(nginx.directory / "original", f"{nginx.tls_url}original/", vhost)
    # sr3 cannot read the spaces that it writes in v02.
    files = [file for file in samples(feed, "feed") if " " not in file.rel_path]
    feed.announce(files)
    pump.eventually(lambda: all(vhost.depth(f"q_{name}") == len(files) for name in subscribers))
    for subscriber in subscribers.values():
        stack.enter_context(subscriber)
    for name, subscriber in subscribers.items():
        subscriber.eventually(lambda name=name: holds_exactly(tmp_path / name, files))


def test_odd_names_arrive_unchanged_through_two_hops(tmp_path, stack, vhost, nginx, bases, remotes):
    first, second, routes = remotes, remotes, {}
    for scheme, format in ROUTES:
        name = f"{scheme}-{format}"
        vhost.declare_exchange(f"in-{name}")
        vhost.declare_exchange(f"on-{name}")
        first += flow(name, nginx.directory / name, vhost.url, f"in-{name}")
        first += output(vhost.url, f"on-{name}", f"{bases[scheme]}{name}/", format)
        second += flow(name, name, vhost.url, f"on-{name}")
        routes[name] = Feed(nginx.directory / "original", f"{bases[scheme]}original/", vhost, f"in-{name}")
    pumps = [start(stack, tmp_path / "first", first), start(stack, tmp_path / "second", second)]
    names = ODD_NAMES + NOT_IN_V02
    files = [routes["https-v03"].write(name, name.encode()) for name in names]
    wanted = {name: files[: len(ODD_NAMES)] if name.endswith("v02") else files for name in routes}
    for name, feed in routes.items():
        feed.announce(wanted[name], format=name[-3:])
    for pump, directory in zip(pumps, [nginx.directory, tmp_path / "second"], strict=True):
        pump.eventually(lambda at=directory: all(holds_exactly(at / name, wanted[name]) for name in routes))


def test_datamarts_anonymous_user_needs_only_a_url_and_topics(tmp_path, stack, vhost, nginx, rabbitmq):
    """It may declare no exchange, and the queue's default name must serve again after a restart."""
    settings = f"""
[[remote]]
url = "{vhost.address(scheme="amqps", user="anonymous", password=None, port=rabbitmq.tls_port)}"
ca = "{rabbitmq.tls.ca}"

[[flow]]
name = "obs"
directory = "data"

[[flow.source]]
url = "{vhost.address(scheme="amqps", user="anonymous", password="anonymous", port=rabbitmq.tls_port)}"
topics = ["v02.post.*.WXO-DD.observations.#"]
"""
    pump = start(stack, tmp_path, settings)
    assert pump.stop() == 0
    feed = Feed(nginx.directory, nginx.url, vhost)
    files = feed.write_many(100, folder="20260101/WXO-DD/observations")
    feed.announce(feed.write_many(5, folder="20260101/WXO-DD/radar") + files, format="v02")
    pump.start()
    pump.eventually(lambda: holds_exactly(tmp_path / "data", files))
    [queue] = vhost.queues()
    assert queue.startswith("q_anonymous.pump.obs.")

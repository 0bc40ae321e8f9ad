"""sr3 runs a configuration and pump runs its import, on real servers."""

import shutil

import pytest

from tests.servers.rabbitmq import PASSWORD
from tests.support.feed import Collector, Feed, listing, missing, publish, v02, v03
from tests.support.process import PumpProcess, run_pump
from tests.support.sr3 import Sr3

PATHS = [
    "20240105/WXO-DD/model/2.5km/00/TMP_AGL-2m.grib2",
    "20240105/WXO-DD/model/2.5km/00/UGRD_AGL-10m.grib2",
    "20240105/WXO-DD/model/2.5km/00/UGRD_AGL-10m.grib2.tmp",
    "20240105/WXO-DD/bulletins/SACN31_CWAO_051200_RRA_12345:ucar:Direct",
    "20240105/WXO-DD/obs/Québec/été+1.xml",
    "20240105/WXO-DD/obs/last.xml",
]

# Each configuration, and how many of the files it takes. Every one takes the last.
CONFIGURATIONS = {
    "datamart": (
        r"""
topic_prefix v02.post
subtopic *.WXO-DD.#
mirror
strip 3
reject .*\.tmp$
directory ${DATA}/${1}
accept .*/(\d{8})/.*TMP.*
directory ${DATA}/rest
""",
        5,
    ),
    "sorted": (
        r"""
subtopic #
acceptUnmatched False
directory ${DATA}/${T1}${T2}/${CCCC}/${YY}${GG}
accept .*/bulletins/.* WHATFN:TIME
directory ${DATA}/flat
strip .*WXO-DD/
flatten _
accept .*TMP.*|.*\.xml
""",
        4,
    ),
    "unmasked": ("subtopic *.*.obs.#\ndirectory ${DATA}/${CONFIG}/${SOURCE}", 2),
}


@pytest.fixture
def sr3(tmp_path, vhost, openssh):
    user = Sr3(tmp_path / "home", vhost, openssh=openssh)
    (user.home / ".ssh").mkdir()
    shutil.copy(openssh.known_hosts, user.home / ".ssh")
    user.env |= {"DATA": str(tmp_path / "data"), "USER": "me"}
    return user


def imported(sr3, name, password=PASSWORD):
    env = sr3.env | {"BROKER_PASSWORD": password, "XDG_CACHE_HOME": ""}
    result = run_pump("import", sr3.home / f".config/sr3/{name}.conf", env=env)
    assert result.returncode == 0, result.stderr
    assert password not in result.stdout
    return PumpProcess(sr3.home / name, result.stdout, env=env)


def bound_queue(vhost):
    return next((queue for queue in vhost.queues() if queue.startswith("q_") and vhost.bindings(queue)), None)


def tree(directory):
    return {path: (directory / path).read_bytes() for path in listing(directory)}


def wait_for(process, directory, count):
    process.eventually(lambda: sum(".pump-" not in path for path in listing(directory)) >= count)


@pytest.mark.parametrize("name", CONFIGURATIONS)
def test_sr3_and_pump_make_the_same_tree(name, sr3, vhost, nginx, tmp_path):
    configuration, count = CONFIGURATIONS[name]
    data, feed = tmp_path / "data", Feed(nginx.directory, nginx.url, vhost)
    files = [feed.write(path, path.encode()) for path in PATHS]
    messages = [v03(file, nginx.url, source="radar") for file in files]
    for file in files:  # as Datamart writes them, with a leading slash
        message = v02(file, nginx.url)
        messages.append(message._replace(body=message.body.replace(b" 20240105/", b" /20240105/")))

    with sr3.instance(f"subscribe/{name}", f"exchange xpublic\n{configuration}") as subscriber:
        subscriber.eventually(lambda: bound_queue(vhost))
        publish(vhost, messages)
        wait_for(subscriber, data, count)
        subscriber.stop()
    expected = tree(data)
    shutil.rmtree(data)

    publish(vhost, messages)
    with imported(sr3, f"subscribe/{name}") as pump:
        wait_for(pump, data, count)
        assert pump.stop() == 0
    assert tree(data) == expected


def test_pump_takes_over_sr3s_queue_and_loses_nothing(sr3, vhost, nginx, tmp_path):
    data, feed = tmp_path / "data", Feed(nginx.directory, nginx.url, vhost)
    files = feed.write_many(300)
    configuration = "exchange xpublic\nexpire 1h\nsubtopic obs.#\nmirror True\ndirectory ${DATA}"
    with sr3.instance("subscribe/obs", configuration) as subscriber:
        queue = subscriber.eventually(lambda: bound_queue(vhost))
        feed.announce(files[:50])
        subscriber.eventually(lambda: not missing(files[:50], data))
        subscriber.stop()
    feed.announce(files[50:])
    with imported(sr3, "subscribe/obs") as pump:
        pump.eventually(lambda: not missing(files, data))
    assert vhost.queues() == [queue]
    assert vhost.bindings(queue) == {("xpublic", "v03.obs.#")}


def test_an_imported_sarra_announces_what_sr3_announced(sr3, vhost, nginx, tmp_path):
    feed, output = Feed(nginx.directory, nginx.url, vhost), Collector(vhost, "xs_out")
    configuration = f"""
exchange xpublic
subtopic #
strip 1
directory ${{DATA}}/in
post_broker {sr3.broker}
post_exchange xs_out
post_baseUrl https://relay.example.org/
post_baseDir ${{DATA}}
"""
    with sr3.instance("sarra/relay", configuration) as sarra:
        sarra.eventually(lambda: bound_queue(vhost))
        file = feed.post("top/obs/a.txt", b"data")
        sarra.eventually(output.messages)
        sarra.stop()
    shutil.rmtree(tmp_path / "data")
    feed.announce([file])
    with imported(sr3, "sarra/relay") as pump:
        pump.eventually(lambda: len(output.messages()) == 2)
    keys = "baseUrl", "relPath", "size", "identity"
    theirs, ours = ([each.topic, *map(each.fields.get, keys)] for each in output.messages())
    assert ours == theirs


def files_announced(messages, *keys):
    fields = [(each.topic, each.fields | {"relPath": each.rel_path}) for each in messages]
    return sorted([topic, *map(each.get, keys)] for topic, each in fields if "fileOp" not in each)


def announced_by_both(sr3, vhost, name, configuration, count, *keys):
    """What sr3 says of the files that are there, and then what pump says."""
    output = Collector(vhost, "xs_out")
    configuration = f"{configuration}\npost_exchange xs_out\npost_broker {sr3.broker}"
    with sr3.instance(name, configuration) as theirs:
        theirs.eventually(lambda: len(files_announced(output.messages())) >= count)
        theirs.stop()
    expected, output = files_announced(output.messages(), *keys), Collector(vhost, "xs_out")
    with imported(sr3, name) as pump:
        pump.eventually(lambda: len(files_announced(output.messages())) >= count)
        assert pump.stop() == 0
    return expected, files_announced(output.messages(), *keys)


def test_an_imported_watch_announces_what_sr3_announced(sr3, vhost, tmp_path):
    for path in "out/2.5km/a.txt", "out/2.5km/été/b c.txt", "out/2.5km/c.tmp", "more/d.txt", "unwatched":
        Feed(tmp_path / "data", "").write(path, path.encode())
    configuration = """
post_baseUrl https://example.org/files/
post_baseDir ${DATA}
post_on_start True
path ${DATA}/out/2.5km
path ${DATA}/more
reject .*tmp$
"""
    keys = "baseUrl", "relPath", "size", "identity"
    theirs, ours = announced_by_both(sr3, vhost, "watch/out", configuration, 3, *keys)
    assert ours == theirs


def test_an_imported_poll_announces_what_sr3_announced(sr3, vhost, openssh):
    for path in "out/a.txt", "out/2.5km/b.txt", "out/c.tmp", "unpolled":
        Feed(openssh.directory, "").write(path, path.encode())
    configuration = f"pollUrl {openssh.login_url}/\npath {openssh.directory}/out\nsleep 2\nreject .*tmp$"
    theirs, ours = announced_by_both(sr3, vhost, "poll/out", configuration, 2, "baseUrl", "relPath", "size")
    assert ours == theirs


def test_an_imported_sender_makes_the_tree_that_sr3_made(sr3, vhost, nginx, openssh):
    feed, far = Feed(nginx.directory, nginx.url, vhost), openssh.directory / "in"
    files = [feed.write(path, path.encode()) for path in PATHS]
    output = Collector(vhost, "xs_out")
    configuration = f"""
exchange xpublic
subtopic #
baseDir {nginx.directory}
sendTo {openssh.login_url}/
post_broker {sr3.broker}
post_exchange xs_out
post_baseUrl https://partner.example.org/
post_baseDir {far}
reject .*tmp$
strip 2
directory {far}/model
accept .*grib2
mirror False
directory {far}/rest
accept .*
"""
    with sr3.instance("sender/out", configuration) as sender:
        sender.eventually(lambda: bound_queue(vhost))
        feed.announce(files)
        sender.eventually(lambda: len(output.messages()) == 5)
        sender.stop()
    expected = tree(far)
    shutil.rmtree(far)
    feed.announce(files)
    with imported(sr3, "sender/out") as pump:
        pump.eventually(lambda: len(output.messages()) == 10)
    assert tree(far) == expected
    theirs, ours = output.messages()[:5], output.messages()[5:]
    keys = "baseUrl", "relPath", "size", "identity"
    assert files_announced(ours, *keys) == files_announced(theirs, *keys)


def test_pump_takes_over_sr3s_mqtt_session_and_loses_nothing(sr3, mosquitto, nginx, tmp_path):
    data, feed = tmp_path / "data", Feed(nginx.directory, nginx.url)
    first, *later = feed.write_many(30)
    poster = tmp_path / "poster.toml"  # sr3 cannot publish over MQTT
    poster.write_text(
        f'[[flow]]\nname = "post"\ndirectory = "{nginx.directory}"\n[[flow.publish]]\n'
        f'url = "{mosquitto.url}"\nexchange = "xpublic"\nbase_url = "{nginx.url}"'
    )

    def announce(files):
        assert run_pump("post", poster, *(nginx.directory / file.rel_path for file in files)).returncode == 0

    (sr3.home / ".config/sr3/credentials.conf").write_text(mosquitto.url)
    sr3.broker = mosquitto.url.replace(f":{mosquitto.password}", "")
    log = sr3.home / ".cache/sr3/log/subscribe_obs_01.log"
    configuration = f"exchange xpublic\nexpire 1h\nsubtopic obs/#\nmirror\ndirectory {data}"
    with sr3.instance("subscribe/obs", configuration) as subscriber:
        subscriber.eventually(lambda: log.exists() and "subscribe completed" in log.read_text())
        announce([first])
        subscriber.eventually(lambda: first.is_in(data))
        subscriber.stop()
    announce(later)
    with imported(sr3, "subscribe/obs", mosquitto.password) as pump:
        pump.eventually(lambda: not missing(later, data))


def test_a_configuration_that_cannot_be_imported_ends_with_its_line(tmp_path):
    (tmp_path / "bad.conf").write_text("broker amqps://example.org\naccept (")
    result = run_pump("import", tmp_path / "bad.conf", env={"HOME": str(tmp_path)})
    assert (result.returncode, result.stdout) == (2, "")
    assert "bad.conf:2: accept" in result.stderr
    assert "Traceback" not in result.stderr


NOTING = """
from sarracenia.flowcb import FlowCB

class Note(FlowCB):
    def __init__(self, options):
        super().__init__(options)
        self.o.add_option("notes", "str")

    def after_accept(self, worklist):
        with open(self.o.notes, "a") as notes:
            notes.writelines(f"{each['new_dir']}/{each['new_file']}\\n" for each in worklist.incoming)
"""


def test_an_imported_trees_callback_gets_the_paths_that_sr3_gave_it(sr3, vhost, nginx, tmp_path):
    feed, notes, tree = Feed(nginx.directory, nginx.url, vhost), tmp_path / "notes", sr3.home / ".config/sr3"
    files = [feed.write(path, b"x") for path in PATHS]
    (tree / "plugins").mkdir()
    (tree / "plugins/note.py").write_text(NOTING)

    def noted(process):
        notes.write_text("")
        feed.announce(files)
        process.eventually(lambda: notes.read_text().count("\n") == len(files))
        return sorted(notes.read_text().splitlines())

    lines = f"exchange xpublic\nsubtopic #\ndownload off\nmirror on\nstrip 1\ndirectory /nfs\nnotes {notes}"
    with sr3.instance("subscribe/paths", f"{lines}\ncallback note") as subscriber:
        subscriber.eventually(lambda: bound_queue(vhost))
        expected = noted(subscriber)
        subscriber.stop()
    out, env = tmp_path / "out", sr3.env | {"XDG_CACHE_HOME": ""}
    result = run_pump("import", tree, "--to", out, "--copy-passwords", env=env)
    assert result.returncode == 0, result.stderr
    with PumpProcess(out, (out / "pump.toml").read_text(), name="pump", env=env) as pump:
        assert noted(pump) == expected

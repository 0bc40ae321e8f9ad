"""The same callbacks on the same feed, in sr3 and in pump."""

import json

from tests.support.feed import Collector, Feed, listing, publish, v02
from tests.support.process import PumpProcess
from tests.support.sr3 import Sr3

RECORDER = """
import json
from sarracenia import timestr2flt
from sarracenia.flowcb import FlowCB

KEYS = "baseUrl relPath size identity new_dir new_file subtopic exchange colour".split()


class Recorder(FlowCB):
    def __init__(self, options):
        super().__init__(options)
        for name, kind in dict(record="str", wait="duration", most="size", loud="flag", tags="set").items():
            self.o.add_option(name, kind, "0")

    def on_start(self):
        o = self.o
        self.write("options", [o.wait, o.most, o.loud, sorted(o.tags), o.download, o.mirror, o.post_baseUrl])

    def after_accept(self, worklist):
        for message in list(worklist.incoming):
            self.note("after_accept", message)
            message["colour"] = "blue"
            if message["size"] > self.o.most:
                worklist.incoming.remove(message)
                worklist.rejected.append(message)

    def after_work(self, worklist):
        for message in worklist.ok:
            self.note("after_work", message)

    def note(self, stage, message):
        fields = {key: message.get(key) for key in KEYS}
        if stage == "after_work":  # sr3 leaves it as it was before the callbacks moved the file
            del fields["subtopic"]
        self.write(stage, fields | {"pubTime": round(timestr2flt(message["pubTime"]))})

    def write(self, *record):
        with open(self.o.record, "a") as file:
            print(json.dumps(record, sort_keys=True), file=file)
"""
CALLBACKS = ["recorder", "accept.httptohttps.HttpToHttps", "accept.wmotypesuffix.WmoTypeSuffix"]
CALLBACKS += ["accept.pathreplace", "work.age", "sarracenia.flowcb.work.rxpipe.Rxpipe"]
BASE_URL = "https://relay.example/"


def options(place):
    own = {"record": f"{place}/record", "wait": "1h30m", "most": "1kb", "loud": "yes", "tags": "a,b"}
    return own | {"pathReplace": "raw,sorted", "rxpipe_name": f"{place}/names"}


def test_sr3s_own_callbacks_do_the_same_in_pump(tmp_path, stack, vhost, nginx):
    places = theirs, ours = tmp_path / "theirs", tmp_path / "ours"
    for plugins in (theirs / ".config/sr3/plugins", ours / "plugins"):
        plugins.mkdir(parents=True)
        (plugins / "recorder.py").write_text(RECORDER)
    posted = [Collector(vhost, f"xs_{place.name}") for place in places]
    sr3 = Sr3(theirs, vhost, ca=nginx.tls.ca)
    lines = [f"callback {name}" for name in CALLBACKS] + [" ".join(pair) for pair in options(theirs).items()]
    lines += [f"post_broker {sr3.broker}", "post_exchange xs_theirs", f"post_baseUrl {BASE_URL}"]
    lines += [f"post_baseDir {theirs}/data"]
    subscriber = sr3.subscribe(theirs / "data", options="\n".join(lines))
    table = ", ".join(f'{name} = "{value}"' for name, value in options(ours).items())
    hooks = ", ".join(f'{{ sr3 = "{name}", options = {{ {table} }} }}' for name in CALLBACKS)
    settings = f"""
[[remote]]
url = "{nginx.tls_url}"
ca = "{nginx.tls.ca}"

[[flow]]
name = "files"
directory = "data"
hooks = [{hooks}]
source = {{ url = "{vhost.url}", exchange = "xpublic" }}
publish = {{ url = "{vhost.url}", exchange = "xs_ours", base_url = "{BASE_URL}" }}
"""
    pump = stack.enter_context(PumpProcess(ours, settings))
    pump.eventually(lambda: ": connected" in pump.log)
    # The port speaks only TLS, so nothing arrives unless the changed baseUrl is obeyed.
    feed = Feed(nginx.directory, nginx.tls_url.replace("https:", "http:"), vhost)
    contents = {"raw/big": bytes(1025), "raw/a/SACN01": b"text", "raw/ISMN02": b"bufr", "kept/HTXA": b"grib"}
    feed.announce([feed.write(*each) for each in contents.items()], mtime="20260101T000000")
    stack.enter_context(subscriber)

    def outcome(place, process, collector):
        process.eventually(lambda: len(collector.messages()) == 3)
        process.eventually(lambda: (place / "record").read_text().count("\n") == 8)
        keys = ("baseUrl", "size", "identity", "colour")
        return {
            "files": {name: (place / "data" / name).read_bytes() for name in listing(place / "data")},
            "names": sorted((place / "names").read_text().replace(str(place), "").split()),
            "record": sorted(
                (place / "record")
                .read_text()
                .replace(str(place), "")
                .replace('Path": "/', 'Path": "')
                .split("\n")
            ),
            "posted": {m.rel_path: json.dumps([m.fields[key] for key in keys]) for m in collector.messages()},
        }

    expected, found = map(outcome, places, (subscriber, pump), posted)
    assert set(expected["files"]) == {"sorted/a/SACN01.txt", "sorted/ISMN02.bufr", "kept/HTXA.grib"}
    assert found == expected


def test_sr3s_callbacks_that_read_version_2s_keys_hold_no_file_back(tmp_path, stack, vhost, nginx):
    """The names are those that sr3 3.3.1 gives, which logs a KeyError from most of these and goes on."""
    names = ["log", "accept.speedo", "accept.save", "accept.toclusters.ToClusters"]
    names += ["accept.renamewhatfn.RenameWhatFn"]
    options = f'{{ msgSaveFile = "{tmp_path}/saved", msgToClusters = "ALL" }}'
    hooks = ", ".join(f'{{ sr3 = "{name}", options = {options} }}' for name in names)
    settings = f"""
[[flow]]
name = "files"
directory = "data"
hooks = [{hooks}]
source = {{ url = "{vhost.url}", exchange = "xpublic", topics = "v02.post.#" }}
"""
    pump = stack.enter_context(PumpProcess(tmp_path, settings))
    pump.eventually(lambda: ": connected" in pump.log)
    publish(
        vhost, [v02(Feed(nginx.directory, nginx.url, vhost).write("a/SACN31:ucar:x", b"text"), nginx.url)]
    )
    pump.eventually(lambda: listing(tmp_path / "data") == {"a/SACN31"})

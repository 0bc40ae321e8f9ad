"""Announcements that are malformed, incomplete or point outside the directory."""

import json
import os

from tests.faults.origin import stall
from tests.support.feed import File, Message, listing, v02, v03


def malformed(base_url):
    file = File.of("bad/file", b"hello")
    good = v03(file, base_url)
    fields = [
        {"baseUrl": None},
        {"baseUrl": ""},
        {"baseUrl": 7},
        {"baseUrl": "no scheme"},
        {"baseUrl": "http://[::1"},
        {"baseUrl": "gopher://127.0.0.1/"},
        {"relPath": None},
        {"relPath": ""},
        {"relPath": ["a"]},
        {"relPath": "a\0b"},
        {"relPath": "a\ud800"},
        {"relPath": "a/" * 3000 + "b"},
        {"relPath": "n" * 256},
        {"pubTime": None},
        {"pubTime": "yesterday"},
        {"pubTime": "20261301T000000"},
        {"size": -1},
        {"size": "many"},
        {"identity": {"method": "sha512", "value": "!"}},
        {"fileOp": 3},
    ]
    bodies = [b"", b"{", b"[]", b"{}", b"null", b"\xff\xfe\x00", b"{" + b'"a":{' * 5000, b"x" * 2**21]
    return [
        *(v03(file, base_url, **each) for each in fields),
        *(good._replace(body=body) for body in bodies),
        Message("v02.post", b"20260101000000.0 " + base_url.encode(), {}, "text/plain"),
        v02(file, base_url, sum="s,not hex"),
    ]


def test_a_bad_message_is_dead_and_the_next_proceeds_at_every_start(rig, origin):
    pump = rig.start()
    bad = malformed(origin.url)
    good = rig.write_many(len(bad))
    rig.checker.expect(good)
    pairs = zip(bad, (v03(file, origin.url) for file in good), strict=True)
    rig.broker.publish([message for pair in pairs for message in pair])
    rig.settle()
    pump.kill()
    pump.start()
    rig.command("retry", "now")  # they are judged again, and no better
    assert all(item["error"] for item in rig.finish(dead=len(bad)))


def test_only_the_required_fields_are_needed(rig, origin):
    rig.start()
    optional = {"mtime": "20260101T000000", "atime": "20260101T000000", "mode": "644", "source": "test"}
    messages = []
    for name in ["size", "identity", *optional]:
        file = rig.write(f"without/{name}", name.encode())
        message = v03(file, origin.url, **optional)
        body = {key: value for key, value in message.fields.items() if key != name}
        messages.append((file, message._replace(body=json.dumps(body).encode())))
    for name in "sum", "parts":
        file = rig.write(f"without/{name}", name.encode())
        message = v02(file, origin.url)
        del message.headers[name]
        messages.append((file, message))
    file = rig.write("without/content-type", b"sniffed")
    messages.append((file, v03(file, origin.url)._replace(content_type=None)))
    rig.checker.expect([file for file, _ in messages])
    rig.broker.publish([message for _, message in messages])
    rig.post("random-sum", b"no digest", format="v02", sum="0,0542")
    rig.post("junk-mtime", b"still a good file", mtime="junk")
    rig.post(f"{'é' * 100}/{'ü' * 50}/long-topic", b"the topic is cut, and the path is not")
    rig.finish()


def test_nothing_outside_the_directory_is_written_moved_or_read(rig, origin, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "private").write_bytes(b"private")
    rig.data.mkdir(parents=True)
    (rig.data / "link").symlink_to(outside)
    rig.start(flow='operations = ["create", "remove", "rename", "link", "directory"]')
    inline = {"content": {"encoding": "utf-8", "value": "private"}}
    escapes = [
        ("../../outside/new", inline),
        ("a/../../../outside/new", inline),
        ("renamed", inline | {"rename": "../../outside/new"}),
        ("link/small", inline),
        ("link/deeper/small", inline),
        ("link/private", {"fileOp": {"remove": ""}}),
        ("../../outside/private", {"fileOp": {"remove": ""}}),
        ("link/directory", {"fileOp": {"directory": ""}}),
        ("moved", {"fileOp": {"rename": "../../outside/private"}}),
        ("pointer", {"fileOp": {"link": str(outside / "private")}}),
        ("private", {"baseUrl": f"file://{outside}/"}),
    ]
    for rel_path, fields in escapes:
        rig.announce([File.of(rel_path, b"private")], **fields)
    rig.announce([rig.write("link/large", os.urandom(1_500_000))])
    rig.finish(dead=len(escapes) + 1)
    assert os.listdir(outside) == ["private"]
    assert (outside / "private").read_bytes() == b"private"
    assert not any(name.endswith("new") for name in listing(tmp_path))


def test_a_rename_does_not_overtake_the_file_that_it_renames(rig, origin):
    pump = rig.start(flow='operations = ["create", "rename", "remove"]')
    # Only the end counts here: the checker knows no removals.
    content = os.urandom(1_500_000)
    first = rig.write("report.tmp", content)
    origin.faults["report.tmp"] = stall
    rig.announce([first])
    pump.eventually(rig.temporary_files)
    final = rig.write("report", content)
    rig.announce([final], fileOp={"rename": "report.tmp"})
    pump.eventually(lambda: final.is_in(rig.data) or len(rig.unfinished()) > 1)
    origin.faults.clear()
    pump.eventually(lambda: not rig.unfinished())
    assert listing(rig.data) == {"report"}
    assert final.is_in(rig.data)

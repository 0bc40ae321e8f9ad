import base64
import hashlib
import json
from codecs import BOM_UTF8

import pytest
from msgspec.structs import replace

from pump.announcement import Announcement, Checksum, Message, Operation, decode, encode, topic_for, validate
from pump.errors import PermanentError
from tests.announcement.examples import FORMATS, hop, v02, v03, wnm, written
from tests.cases import cases

CAPTURED = cases("messages")
BLOCK = CAPTURED.pop("v03_last_block")
NOON = 1704456184.5


def message_of(case):
    return Message(case["body"].encode(), headers=case["headers"])


@pytest.mark.parametrize("name", CAPTURED)
def test_what_sr3_sends_is_read(name):
    expect, got = CAPTURED[name]["expect"], decode(message_of(CAPTURED[name]))
    assert (got.url, got.rel_path, got.size) == (expect["url"], expect["rel_path"], expect["size"])
    digest = expect["checksum_hex"]
    assert got.checksum == (digest and Checksum(expect["checksum_method"], bytes.fromhex(digest)))
    assert got.operation == expect["operation"]
    assert (got.old_path, got.link_target) == (expect.get("old_name"), expect.get("link_target"))
    assert (got.content and got.content.hex()) == expect.get("content_hex")
    assert got.rename == expect.get("rename")


@pytest.mark.parametrize("name", ["plain", "space", "remove", "mkdir"])
def test_sr3s_messages_are_written_back_as_they_came(name):
    old, new = CAPTURED[f"v02_{name}"], CAPTURED[f"v03_{name}"]
    assert written(decode(message_of(new)), "v03") == json.loads(new["body"])
    again = encode(decode(message_of(old)), "v02", ())
    assert (again.body.decode(), again.headers) == (old["body"], old["headers"])
    assert again.content_type == "text/plain"


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (message_of(BLOCK), "blocks"),
        (v02(parts="i,100,3,50,2"), "blocks"),
        (v02(parts="big"), "gives no size"),
        (v02("hello"), "neither JSON nor a v02 line"),
        (v02(sum="s,abc"), "not a valid sha512"),
        (Message(b""), "neither JSON nor a v02 line"),
        (Message(b"[]"), "Expected `object`"),
        (Message(b'{"relPath": "a"'), "truncated"),
        (Message(b'{"relPath": "a", "baseUrl": "https://example.org"}'), "pubTime"),
        (Message(b'{"relPath": "\xe9"}'), "UTF-8"),
        (Message(b'{"a":' + b"[" * 100_000), "nested"),
        (Message(b" " * (2**20 + 1)), "the limit is 1,048,576"),
        (v03(pubTime="20241301T000000"), "publication time"),
        (v03(relPath="a\0b"), r"U\+0000"),
        (v03(rename="a\nb"), r"U\+000A"),
        (v03(relPath="é" * 2049), "longer than 4,096 bytes"),
        (v03(retrievePath="a%00"), r"U\+0000"),
        (v03(relPath="/"), "empty"),
        (v03(baseUrl="https://"), "base URL"),
        (v03(baseUrl="https://me:secret@host:port/"), "base URL"),
        (v03(size=-1), "size"),
        (v03(size="big"), "size"),
        (v03(fileOp={"chmod": ""}), "chmod"),
        (v03(fileOp={"rename": ""}), "old path"),
        (v03(deep=json.loads("[" * 40 + "]" * 40)), "nested"),
    ],
)
def test_a_bad_message_is_refused_with_its_cause(message, cause):
    with pytest.raises(PermanentError, match=cause) as error:
        decode(message)
    assert "secret" not in str(error.value)


def test_a_byte_order_mark_or_a_line_end_changes_nothing():
    for message in v02(), v03(), wnm():
        assert decode(replace(message, body=BOM_UTF8 + message.body + b"\r\n")) == decode(message)


def test_a_file_is_still_had_when_its_details_are_wrong():
    assert decode(v03(mtime="soon", mode="rwx", content=7, identity=None)) == decode(v03())


def test_older_spellings_are_read():
    digest = hashlib.md5(b"x").digest()
    identity = {"method": "MD5", "value": base64.b64encode(digest).decode()}
    got = decode(v03(integrity=identity, parts="1,12,1,0,0", retPath="get?id=a b"))
    assert (got.checksum, got.size) == (Checksum("md5", digest), 12)
    assert got.url == "https://example.org/get?id=a%20b"
    assert decode(v03(size="12")).size == 12


@pytest.mark.parametrize(("header", "tag"), [("0,0542", None), ("n,abc", None), ("z,d", None), ("a,7", "7")])
def test_only_an_arbitrary_identity_tells_versions_apart(header, tag):
    got = hop(hop(decode(v02(sum=header)), "v03"), "v02")
    assert (got.checksum, got.tag) == (None, tag)


@pytest.mark.parametrize("text", ["20240105T120304.00679016e-05", "20240105T120304e-05", "20240105120304"])
def test_sr3s_spellings_of_a_whole_second_are_read(text):
    assert decode(v03(pubTime=text)).published == NOON - 0.5


@pytest.mark.parametrize("fraction", [".0511112213", ".9999999999", ".50", ""])
def test_the_publication_time_is_relayed_digit_for_digit(fraction):
    text = f"20240105T120304{fraction}"
    assert written(hop(hop(decode(v03(pubTime=text)), "wnm"), "v02"), "v03")["pubTime"] == text


def test_a_changed_publication_time_is_written():
    assert written(replace(decode(v03()), published=NOON + 60), "v03")["pubTime"] == "20240105T120404.5"


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    "name", ["a b", "a#b", "a%20b c", "%23", "100%", "a?b", "a+b", "X:Y", "é" * 127 + "x"]
)
def test_odd_names_survive_two_hops(format, name):
    first = Announcement(base_url=f"https://example.org/{name}/", rel_path=f"{name}/{name}")
    last = hop(hop(first, format), format)
    assert (last.plain_url, last.url) == (first.plain_url, first.url)


def test_a_v02_path_changed_by_a_relay_wins_over_the_header():
    assert decode(v02(literalPath="old/a%20b")).rel_path == "obs/a.txt"


@pytest.mark.parametrize("format", ["v02", "v03"])
@pytest.mark.parametrize(
    "fields",
    [
        {"operation": Operation.REMOVE},
        {"operation": Operation.MKDIR, "mode": 0o2755},
        {"operation": Operation.RMDIR},
        {"operation": Operation.LINK, "link_target": "../b c"},
        {"operation": Operation.RENAME, "old_path": "old"},
        {"operation": Operation.RENAME, "old_path": "old", "renames_directory": True},
        {"operation": Operation.RENAME, "old_path": "old", "link_target": "b"},
    ],
)
def test_file_operations_survive_a_hop(format, fields):
    sent = Announcement(base_url="sftp://me@example.org/", rel_path="a", published=NOON, **fields)
    assert replace(hop(sent, format), published_text=None) == sent


def test_unknown_fields_are_passed_on_across_formats():
    got = decode(v02(source="radar", sundew_extension="ucar:CWAO", **{"x-delivery-count": "2"}))
    assert hop(got, "v03").extra == {"source": "radar", "sundew_extension": "ucar:CWAO"}
    assert hop(got, "wnm").extra["properties"]["source"] == "radar"


def test_only_fields_that_a_broker_takes_become_headers():
    got = decode(v03(CC="queue", big="x" * 200_000, line="a\nb", nested={}, level=3, **{"n" * 200: "x"}))
    assert encode(got, "v02", ()).headers == {"level": "3", "sum": "z,s"}


def test_an_unknown_field_gains_no_meaning_in_another_format():
    got = decode(wnm(relPath="other", fileOp={"remove": ""}, oldname="x", size=5))
    for format in FORMATS:
        again = hop(got, format)
        assert (again.rel_path, again.operation, again.size) == ("obs/a.bufr", Operation.CREATE, None)


@pytest.mark.parametrize(
    ("format", "prefix", "levels"),
    [("v03", None, "v03"), ("v02", None, "v02 post"), ("v03", "a.b", "a b"), ("wnm", "a/2.5", "a 2.5")],
)
def test_a_topic_is_the_prefix_and_the_directories(format, prefix, levels):
    announcement = decode(v03(relPath="/model//2.5km/f"))
    assert topic_for(announcement, format, prefix) == (*levels.split(), "model", "2.5km")


@pytest.mark.parametrize("base_url", ["file://", "file:///"])
def test_a_file_url_gains_no_host(base_url):
    assert Announcement(base_url=base_url, rel_path="data/a").url == "file:///data/a"


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"rel_path": "/a"}, "relative"),
        ({"rel_path": "a\udce9"}, r"U\+DCE9"),
        ({"base_url": "data"}, "base URL"),
        ({"published": float("nan")}, "published"),
        ({"mtime": 1e18}, "mtime"),
        ({"mode": 0o100644}, "mode"),
        ({"checksum": Checksum("sha512", b"ab")}, "checksum"),
        ({"content": bytes(2**20 + 1)}, "inline"),
        ({"extra": {"when": object()}}, "JSON"),
        ({"extra": {"count": 2**64}}, "64 bits"),
    ],
)
def test_announcements_built_in_python_meet_the_same_limits(fields, cause):
    good = decode(v03())
    validate(good)
    with pytest.raises(PermanentError, match=cause):
        validate(replace(good, **fields))

import base64
import gzip
import hashlib
import uuid

import pytest
from msgspec.structs import replace

from pump.announcement import DIGESTS, Checksum, Operation, centre, decode, intersects, topic_for
from pump.errors import PermanentError
from tests.announcement.examples import HREF, TOPIC, hop, v03, wnm, written

DATA = b"BUFR\xff7777"


def b64(data):
    return base64.b64encode(data).decode()


def polygon(*rings):
    return {"type": "Polygon", "coordinates": [[list(point) for point in (*r, r[0])] for r in rings]}


def rectangle(west, south, east, north):
    return (west, south), (east, south), (east, north), (west, north)


def point(x, y):
    return {"type": "Point", "coordinates": [x, y, 12]}


@pytest.mark.parametrize("spell", [b64, bytes.hex])
@pytest.mark.parametrize("method", sorted(DIGESTS))
def test_every_digest_is_read_in_base64_or_hex(method, spell):
    digest = hashlib.new(method, DATA).digest()
    integrity = {"method": method.replace("_", "-"), "value": spell(digest)}
    assert decode(wnm({"integrity": integrity})).checksum == Checksum(method, digest)


def test_an_unreadable_digest_only_tells_versions_apart():
    got = decode(wnm({"integrity": {"method": "sha512", "value": "abc...=="}}))
    assert (got.checksum, got.tag) == (None, "abc...==")


@pytest.mark.parametrize(
    ("encoding", "value", "content"),
    [
        ("UTF-8", "été", "été".encode()),
        ("base64", b64(DATA), DATA),
        ("gzip", b64(gzip.compress(DATA, mtime=0)), DATA),
        ("gzip", b64(gzip.compress(DATA, mtime=0)[:-3]), None),
        ("gzip", b64(gzip.compress(DATA, mtime=0) * 2), None),
        ("gzip", b64(gzip.compress(bytes(2**21), mtime=0)), None),
        ("gzip", b64(DATA), None),
        ("base64", "ab!cd", None),
        ("rot13", "abcd", None),
    ],
    ids=range(9),
)
def test_inline_content_is_read_or_left_for_the_link(encoding, value, content):
    got = decode(wnm({"content": {"encoding": encoding, "value": value}}))
    assert (got.content, got.url) == (content, HREF)


def test_inline_content_must_agree_with_size_and_digest():
    content = {"encoding": "base64", "value": b64(DATA), "size": len(DATA)}
    wrong = {"method": "sha256", "value": b64(bytes(32))}
    assert decode(wnm({"content": content})).content == DATA
    assert decode(wnm({"content": content | {"size": 1}})).content is None
    assert decode(wnm({"content": content}, {"length": 1})).content is None
    assert decode(wnm({"content": content, "integrity": wrong})).content is None


@pytest.mark.parametrize(("size", "inline"), [(0, True), (3072, True), (3073, False)])
def test_content_is_written_only_within_the_standards_limit(size, inline):
    assert (hop(replace(decode(wnm()), content=bytes(size)), "wnm").content == bytes(size)) == inline


@pytest.mark.parametrize(
    ("relations", "chosen", "operation"),
    [
        (["about", "canonical"], "canonical", Operation.CREATE),
        (["canonical", "http://def.wmo.int/def/rel/wnm/-/update"], "update", Operation.CREATE),
        (["update", "deletion"], "deletion", Operation.REMOVE),
    ],
)
def test_one_link_is_chosen_and_written(relations, chosen, operation):
    got = decode(wnm(links=[{"rel": rel, "href": f"{HREF}{n}"} for n, rel in enumerate(relations)]))
    assert (got.url, got.operation) == (f"{HREF}1", operation)
    assert [link["rel"] for link in written(got, "wnm")["links"] if link["rel"] != "about"] == [chosen]


@pytest.mark.parametrize(
    ("request_", "rel_path"),
    [("a%3Ab/c%2Bd", "a:b/c+d"), ("a.grib?Signature=x%2Fy&e=1", "a.grib"), ("items/?id=7", "synop/1")],
)
def test_a_link_is_fetched_exactly_as_written(request_, rel_path):
    got = decode(wnm(link={"href": f"https://example.org/{request_}"}))
    assert (got.url, got.rel_path) == (f"https://example.org/{request_}", rel_path)


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (wnm(links=[]), "no canonical"),
        (wnm(link={"href": "obs/a"}), "not an absolute URL"),
        (wnm(link={"href": "https://example.org/a%00"}), r"U\+0000"),
        (wnm({"pubtime": None}), "pubtime"),
    ],
)
def test_a_bad_notification_is_refused_with_its_cause(message, cause):
    with pytest.raises(PermanentError, match=cause):
        decode(message)


def test_a_cache_changes_only_the_id_and_the_link():
    times = {"start_datetime": "2024-01-05T00:00:00Z", "end_datetime": "2024-01-05T06:00:00Z"}
    link = {"type": "application/bufr", "security": {"default": {"type": "http", "scheme": "basic"}}}
    got = decode(wnm(times | {"station": "0-20000-0-1"}, link, geometry=point(6, 46), generated_by="box"))
    body = written(replace(got, base_url="https://mine.example.org/"), "wnm")
    assert uuid.UUID(body.pop("id")) != uuid.UUID(written(got, "wnm")["id"])
    assert body == {
        "conformsTo": ["http://wis.wmo.int/spec/wnm/1/conf/core"],
        "type": "Feature",
        "geometry": point(6, 46),
        "properties": times
        | {"pubtime": "2024-01-05T12:03:04.5Z", "data_id": "synop/1", "station": "0-20000-0-1"},
        "links": [
            {"rel": "canonical", "href": "https://mine.example.org/obs/a.bufr", "type": "application/bufr"}
        ],
        "generated_by": "box",
    }
    assert topic_for(got, "wnm", None) == TOPIC


def test_what_the_standard_forbids_is_not_written():
    md5 = {"method": "md5", "value": b64(bytes(16))}
    body = written(decode(v03(identity=md5, geometry="here", cache="yes", datetime="noon")), "wnm")
    assert body["geometry"] is None
    assert body["properties"] == {
        "datetime": None,
        "pubtime": "2024-01-05T12:03:04.5Z",
        "data_id": "obs/a.txt",
    }


def test_data_id_and_geometry_come_back_from_v03():
    got = hop(hop(decode(wnm(geometry=point(6, 46))), "v03"), "wnm")
    assert (got.data_id, got.extra["geometry"]) == ("synop/1", point(6, 46))


@pytest.mark.parametrize("file_op", [{"directory": ""}, {"link": "b"}, {"rename": "a", "directory": ""}])
def test_links_and_directories_are_never_announced_as_files(file_op):
    with pytest.raises(PermanentError, match="WNM cannot announce"):
        written(decode(v03(fileOp=file_op)), "wnm")


def test_the_centre_comes_from_the_topic_or_the_metadata():
    metadata = {"metadata_id": "urn:wmo:md:yy-other:synop"}
    assert centre(decode(wnm(metadata))) == "xx-example"
    assert centre(decode(wnm(metadata, topic=("mine",)))) == "yy-other"
    assert centre(decode(wnm(topic=()))) == ""


ALPS, FIJI = (5, 44, 16, 48), (176, -21, -178, -12)


@pytest.mark.parametrize(
    ("geometry", "bbox", "touches"),
    [
        (point(6, 46), ALPS, True),
        (point(5, 44), ALPS, True),
        (point(46, 6), ALPS, False),
        (point(178, -18), FIJI, True),
        (point(-179, -18), FIJI, True),
        (point(181, -18), FIJI, True),
        (point(0, -18), FIJI, False),
        (polygon(rectangle(-10, 30, 40, 70)), ALPS, True),
        (polygon(rectangle(9, 0, 10, 80)), ALPS, True),
        (polygon(rectangle(-10, 30, 40, 70), rectangle(0, 40, 20, 50)), ALPS, False),
        (polygon([(-20, 20), (20, 20), (-20, 60)]), ALPS, False),
        (polygon(rectangle(170, -30, -170, 0)), FIJI, True),
        (polygon(rectangle(170, 0, -170, 30)), FIJI, False),
        (polygon(rectangle(-179.9, -90, 179.9, 90)), ALPS, True),
        ({"type": "MultiPoint", "coordinates": [[0, 0], [1, 1]]}, ALPS, False),
        (None, ALPS, True),
        (point("east", None), ALPS, True),
    ],
)
def test_a_geometry_touches_a_box(geometry, bbox, touches):
    assert intersects(geometry, bbox) == touches

"""Whatever arrives is either refused by name, or can be journalled and republished."""

import hashlib
import json

import msgspec
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from pump.announcement import Announcement, Checksum, Message, centre, decode, intersects, validate
from pump.announcement.sr3 import RESERVED
from pump.errors import PermanentError
from tests.announcement.examples import FORMATS, hop, v02, v03, wnm
from tests.cases import cases

seeded = settings(
    max_examples=200, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)

WORDS = "links properties geometry type Feature version v04 conformsTo href rel length method value encoding"
WORDS += " data_id pubtime datetime cache canonical deletion remove directory sha512 gzip Point coordinates"
texts = st.sampled_from(sorted(RESERVED) + WORDS.split()) | st.text(st.characters(), max_size=8)
values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**70), 2**70) | st.floats(-1e300, 1e300) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=5,
)
fields = st.dictionaries(texts, values, max_size=2)
captured = [Message(c["body"].encode(), headers=c["headers"]) for c in cases("messages").values()]


def refused_or_usable(message):
    try:
        announcement = decode(message)
    except PermanentError:
        return
    validate(announcement)
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(announcement), type=Announcement) == announcement
    assert isinstance(centre(announcement), str)
    assert intersects(announcement.extra.get("geometry"), (0, 0, 1, 1)) in (True, False)
    for format in FORMATS if announcement.operation in ("create", "remove") else ["v02", "v03"]:
        again = hop(announcement, format)
        assert (again.operation, again.size) == (announcement.operation, announcement.size) or again.content
        assert again.url == announcement.url or format == "wnm"


def with_fields(message, changes):
    return replace(message, body=json.dumps(json.loads(message.body) | changes).encode())


@seeded
@given(
    st.sampled_from(captured), st.integers(0, 400), st.integers(0, 400) | st.just(0), st.binary(max_size=9)
)
def test_no_damage_to_the_bytes_escapes_the_decoder(message, start, length, damage):
    start %= len(message.body)
    refused_or_usable(replace(message, body=message.body[:start] + damage + message.body[start + length :]))


@seeded
@given(
    st.dictionaries(texts, texts | st.sampled_from(["R,", "L", "a,\0", "1,9,1,0,0", "\udce9"]), max_size=3)
)
def test_no_v02_header_escapes_the_decoder(headers):
    refused_or_usable(replace(v02(), headers=headers))


@seeded
@given(fields)
def test_no_v03_field_escapes_the_decoder(changes):
    refused_or_usable(with_fields(v03(), changes))


@seeded
@given(fields, fields, fields)
def test_no_wnm_field_escapes_the_decoder(properties, link, changes):
    refused_or_usable(with_fields(wnm(properties, link), changes))


names = st.text(
    st.characters(exclude_categories=["Cc", "Cs"], exclude_characters="/"), min_size=1, max_size=6
)
pieces = names | st.sampled_from(["%20", "%23", "%2520", " ", "#", "?", "+", "%"])
paths = st.lists(st.lists(pieces, min_size=1, max_size=3).map("".join), min_size=1, max_size=3).map("/".join)


@seeded
@given(paths, st.floats(1e9, 4e9), st.binary(max_size=20), st.lists(st.sampled_from(FORMATS), max_size=3))
def test_a_file_is_the_same_after_any_chain_of_formats(path, published, data, formats):
    first = last = Announcement(
        base_url="https://example.org/",
        rel_path=path,
        published=published,
        size=len(data),
        checksum=Checksum("sha512", hashlib.sha512(data).digest()),
    )
    for format in formats:
        last = hop(last, format)
    assert replace(last, published_text=None, data_id=None, extra={}) == first

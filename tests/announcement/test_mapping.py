import hashlib
import json

import pytest
from click.testing import CliRunner

from pump import Settings
from pump.announcement import Checksum, Message
from pump.cli.check import check
from pump.config.maps import Map
from pump.errors import SettingsError
from pump.sources.mapped import Mapper
from tests.announcement import notices

NOW, NOON = 1_800_000_000.0, 1_772_366_400.0
MD5 = hashlib.md5(b"content")
SHA256 = Checksum("sha256", hashlib.sha256(b"content").digest())


def mapped(map, document):
    body = document if isinstance(document, bytes) else json.dumps(document).encode()
    return Mapper(Map.model_validate(map), "source").message(Message(body), NOW)


@pytest.mark.parametrize("wrap", [dict, notices.in_sns])
def test_an_s3_event_announces_each_new_object(wrap):
    one, other = mapped("s3-event", wrap(notices.s3_event("ABI/a b+é%41?.nc", "folder/", "b.nc")))
    assert (one.base_url, one.rel_path) == ("s3://noaa-goes19/", "ABI/a b+é%41?.nc")
    assert (other.url, other.size, other.published) == ("s3://noaa-goes19/b.nc", 7, NOON)
    assert mapped("s3-event", wrap(notices.s3_event("a", name="ObjectRemoved:Delete"))) == []
    assert mapped("s3-event", wrap({"Service": "Amazon S3", "Event": "s3:TestEvent"})) == []


@pytest.mark.parametrize(
    ("preset", "document", "path"),
    [
        ("stac", {"features": [notices.stac_item("a", "https://h/")]}, "a/red.tif"),
        ("STAC", notices.stac_item("a", "https://h/"), "a/red.tif"),
        ("cmr", {"items": [notices.granule("a.nc", "https://h/")]}, "a.nc"),
    ],
)
def test_a_catalogue_gives_its_data_files_with_size_and_digest(preset, document, path):
    [file] = mapped(preset, document)
    assert (file.url, file.size, file.checksum, file.published) == (f"https://h/{path}", 7, SHA256, NOON)


@pytest.mark.parametrize("relations", [("canonical", "service"), ("service-doc", "canonical")])
def test_eumetsats_help_page_is_not_the_product(relations):
    notice = notices.eumetsat("MSG4-1", relations=relations)
    [file] = mapped("eumetsat", notice)
    assert (file.url, file.rel_path, file.size) == (notice["links"][1]["href"], "MSG4-1.zip", None)


def test_a_path_replaces_the_urls_and_the_url_is_kept_as_it_is():
    notice = notices.knmi("a.h5")
    [file] = mapped("knmi", notice)
    assert (file.url, file.rel_path) == (notice["data"]["url"], "radar_forecast/2.0/a.h5")
    [file] = mapped({"url": "u", "path": "p"}, {"u": "https://h/?get=a%2Fb", "p": "/x/y"})
    assert (file.url, file.rel_path, file.published) == ("https://h/?get=a%2Fb", "x/y", NOW)


@pytest.mark.parametrize(
    ("key", "value", "expected"),
    [
        ("size", "12", 12),
        ("size", 12.0, 12),
        ("published", NOON, NOON),
        ("published", int(NOON * 1000), NOON),
        ("published", "2026-03-01T13:00:00+01:00", NOON),
        ("published", "2026-03-01", NOON - 12 * 3600),
        ("checksum", MD5.hexdigest().upper(), Checksum("md5", MD5.digest())),
        ("checksum", f"MD5:{MD5.hexdigest()}", Checksum("md5", MD5.digest())),
        ("checksum", {"method": "Adler-32", "value": "1"}, None),
    ],
)
def test_values_are_read_as_senders_write_them(key, value, expected):
    body = b"\xef\xbb\xbf" + json.dumps({"u": "https://h/a", "v": value}).encode() + b"\r\n"
    [file] = mapped({"url": "u", key: "v"}, body)
    assert getattr(file, key) == expected


def test_a_record_that_is_revised_under_its_id_is_another_version():
    items = [notices.stac_item("a", "https://h/", updated=f"2026-03-0{day}T00:00:00Z") for day in (1, 1, 2)]
    first, same, revised = mapped("stac", {"features": items})
    assert first.tag == same.tag != revised.tag


@pytest.mark.parametrize(
    ("map", "document", "cause"),
    [
        ({"url": "link.href"}, {}, "map.url ('link.href') gives nothing, not a URL"),
        ({"url": "u"}, {"u": "a?key=SECRET"}, "map.url ('u') gives text that is not an absolute URL"),
        ({"url": "u"}, {"u": "https://h/dir/"}, "set map.path"),
        ({"url": "u"}, {"u": "https://h/a%00"}, "map.url: the path holds the character U+0000"),
        ({"url": "u", "path": "p"}, {"u": "https://h/a"}, "map.path ('p') gives nothing"),
        ({"url": "u", "size": "v"}, {"u": "https://h/a", "v": -1}, "map.size ('v') gives a number, not"),
        ({"url": "u", "size": "v"}, {"u": "https://h/a", "v": True}, "map.size"),
        ({"url": "u", "published": "v"}, {"u": "https://h/a", "v": "soon"}, "map.published"),
        ({"url": "u", "published": "v"}, {"u": "https://h/a", "v": 1e300}, "map.published"),
        ({"url": "u", "checksum": "v"}, {"u": "https://h/a", "v": "md5:12"}, "map.checksum"),
        ({"url": "join('', u)"}, {"u": "SECRET"}, "gives join() a value of the wrong type"),
        ("s3-event", {"other": 1}, "map.each"),
        ("s3-event", {"Message": "SECRET"}, "text that is not JSON"),
        ("stac", [], "map.each"),
        ("knmi", b"<html>", "not JSON"),
        pytest.param("knmi", b"[" * 100_000, "not JSON", id="deep"),
        pytest.param("knmi", b" " * 2**21, "the limit is", id="large"),
    ],
)
def test_a_message_that_does_not_fit_names_the_field(map, document, cause):
    [message] = mapped(map, document)
    assert cause in message.misfit.reason
    assert "SECRET" not in message.misfit.reason


def settings_file(directory, map):
    file = directory / "pump.toml"
    file.write_text(f'[[flow]]\nname = "f"\ndirectory = "d"\n[[flow.source]]\nurl = "amqp://h"\n{map}\n')
    return file


@pytest.mark.parametrize(
    ("map", "cause"),
    [
        ('"s3-events"', 'map: unknown preset "s3-events" \\(did you mean "s3-event"'),
        ('{ url = "a.[" }', "map.*url: 'a.\\[' is not a JMESPath expression"),
        ('{ url = "a", size = "lenght(a)" }', "size: .* no function lenght"),
        ('{ url = "length(a, b)" }', "takes 1 arguments, not 2"),
        ('{ each = "a" }', '"url" is missing'),
        ('{ url = "a", next = "b" }', "only a catalogue"),
        ('{ url = "a", sise = "b" }', 'did you mean "size"'),
    ],
)
def test_a_bad_map_stops_the_start_with_its_place(tmp_path, map, cause):
    with pytest.raises(SettingsError, match=f'flow "f", source 1.*{cause}'):
        Settings.load(settings_file(tmp_path, f"map = {map}"))


def test_check_shows_what_a_message_becomes(tmp_path):
    def show(map, message, *words):
        arguments = [str(settings_file(tmp_path, map)), "--message", "-", *words]
        return CliRunner().invoke(check, arguments, input=json.dumps(message))

    shown = json.loads(show('map = "s3-event"', notices.s3_event("a/b.nc"), "--json").stdout)
    assert shown["path"] == str(tmp_path / "d/a/b.nc")
    assert shown["flows"][0].items() >= {"url": "s3://noaa-goes19/a/b.nc", "published": notices.TIME}.items()
    plain = show("", {"pubTime": "20260301T120000", "baseUrl": "https://h/", "relPath": "x"})
    assert (plain.exit_code, "https://h/x" in plain.stdout) == (0, True)
    misfit = show('map = "knmi"', {"data": {}})
    assert (misfit.exit_code, "map.path" in misfit.stdout) == (1, True)
    assert "announces no file" in show('map = "s3-event"', {"Records": []}).stdout

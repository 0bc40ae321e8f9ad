"""Small valid messages, for tests to vary."""

import json

from pump.announcement import Message, decode, encode

FORMATS = ["v02", "v03", "wnm"]
TOPIC = ("cache", "a", "wis2", "xx-example", "data", "core", "weather", "synop")
HREF = "https://cache.example.org/obs/a.bufr"


def v02(line="20240105120304.5 https://example.org/ obs/a.txt", **headers):
    return Message(line.encode(), headers=headers)


def v03(**fields):
    body = {"pubTime": "20240105T120304.5", "baseUrl": "https://example.org/", "relPath": "obs/a.txt"}
    return Message(json.dumps(body | fields).encode())


def wnm(properties=(), link=(), topic=TOPIC, **fields):
    body = {
        "id": "0b1f6c0e-6f0b-4a53-9d55-2f3a3f1c7e10",
        "conformsTo": ["http://wis.wmo.int/spec/wnm/1/conf/core"],
        "type": "Feature",
        "geometry": None,
        "properties": {"pubtime": "2024-01-05T12:03:04.5Z", "datetime": None, "data_id": "synop/1"}
        | dict(properties),
        "links": [{"rel": "canonical", "href": HREF} | dict(link)],
    }
    return Message(json.dumps(body | fields).encode(), topic)


def hop(announcement, format):
    return decode(encode(announcement, format, ()))


def written(announcement, format):
    return json.loads(encode(announcement, format, ()).body)

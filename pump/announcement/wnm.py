"""WMO's WIS2 notification message: a GeoJSON feature."""

import re
import uuid
from typing import Annotated, Any, Literal
from urllib.parse import quote, unquote

import msgspec

from pump.announcement.content import digest_name, read_content, read_digest, write_content, write_digest
from pump.announcement.limits import unknown_fields
from pump.announcement.model import Announcement, Message, Operation
from pump.announcement.sr3 import requote
from pump.announcement.times import read_published, read_time, rfc3339
from pump.errors import PermanentError

_CORE = "http://wis.wmo.int/spec/wnm/1/conf/core"
_MAX_WRITTEN = 8192
_MAX_INLINE = 3072  # 4,096 bytes in base64

_RELATIONS = ("deletion", "update", "canonical")  # older senders give two: the first of these counts
_ENVELOPE = frozenset({"id", "type", "conformsTo", "version"})
_PARTS = frozenset({"geometry", "properties", "links"})
_HREF = re.compile(r"([^/?#]+://[^/?#]*)/?(([^?#]*)[^#]*)")


class _Integrity(msgspec.Struct):
    """A WIS2 message's checksum."""

    method: str
    value: str


class _Properties(msgspec.Struct):
    """The properties of a WIS2 message that pump reads."""

    pubtime: str
    data_id: str | None = None  # the standard requires it, but sr3 writes none
    integrity: _Integrity | None = None
    content: Any = None


class _WnmLink(msgspec.Struct):
    """One link of a WIS2 message that is being read."""

    href: str = ""
    rel: str = ""
    length: int | None = None

    @property
    def relation(self) -> str:
        """Some senders spell it as a URI."""
        return self.rel.rpartition("/")[2].lower()


class _WnmBody(msgspec.Struct):
    """The parts of a WIS2 message that pump reads."""

    properties: _Properties
    links: list[_WnmLink]


def decode(fields: dict[str, Any], topic: tuple[str, ...]) -> Announcement:
    body = msgspec.convert(fields, _WnmBody, strict=False)
    properties, link = body.properties, _file_link(body.links)
    base_url, rel_path, retrieve_path = split_href(link.href, properties.data_id)
    integrity, checksum = properties.integrity, None
    if integrity and (method := digest_name(integrity.method)):
        checksum = read_digest(method, integrity.value)
    deleted = link.relation == "deletion"
    return Announcement(
        base_url=base_url,
        rel_path=rel_path,
        retrieve_path=retrieve_path,
        published=read_published(properties.pubtime),
        published_text=properties.pubtime,
        size=link.length,
        checksum=checksum,
        tag=integrity.value or None if integrity and not checksum else None,
        content=None if deleted else read_content(properties.content, link.length, checksum),
        operation=Operation.REMOVE if deleted else Operation.CREATE,
        data_id=properties.data_id or None,
        topic=topic,
        extra=_extra(fields, body.links, link),
    )


def _file_link(links: list[_WnmLink]) -> _WnmLink:
    for relation in _RELATIONS:
        for link in links:
            if link.relation == relation:
                return link
    raise PermanentError("the notification has no canonical, update or deletion link")


def split_href(href: str, data_id: str | None) -> tuple[str, str, str | None]:
    """The base URL, the file's path, and what to ask for if the path alone would not spell the same URL."""
    match = _HREF.match(href)
    if not match:
        raise PermanentError("the notification's link is not an absolute URL")
    origin, request, path = match.groups()
    rel_path = unquote(path, errors="strict").lstrip("/")
    if not rel_path or rel_path.endswith("/"):  # a service's address, which names no file
        rel_path = (data_id or "").strip("/")
    return f"{origin}/", rel_path, None if request == quote(rel_path, safe="/+") else requote(request or "?")


def _extra(fields: dict[str, Any], links: list[_WnmLink], file_link: _WnmLink) -> dict[str, Any]:
    """Everything but the file's digest and content. The file's own link comes first."""
    extra = unknown_fields(fields, _ENVELOPE)
    for name in "integrity", "content":
        extra["properties"].pop(name, None)
    pairs = list(zip(links, extra["links"], strict=True))
    extra["links"] = [raw | {"rel": link.relation} for link, raw in pairs if link is file_link]
    extra["links"] += [raw for link, raw in pairs if link.relation not in _RELATIONS]
    return extra


def centre(announcement: Announcement) -> str:
    """The centre within which `data_id` is unique: from the WIS2 topic, else the metadata's URN, else ""."""
    topic = announcement.topic
    if "wis2" in topic[:-1]:
        return topic[topic.index("wis2") + 1]
    urn = str(_properties(announcement).get("metadata_id")).split(":")
    return urn[3] if len(urn) > 4 and urn[0] == "urn" else ""


def is_update(announcement: Announcement) -> bool:
    match announcement.extra.get("links"):
        case [{"rel": "update"}, *_]:
            return True
    return False


def _properties(announcement: Announcement) -> dict[str, Any]:
    properties = announcement.extra.get("properties")
    return properties if isinstance(properties, dict) else {}


# What the schema asks of the fields that are passed on. One that does not fit is left out.
_Position = Annotated[list[float], msgspec.Meta(min_length=2)]
_DataId = Annotated[str, msgspec.Meta(pattern=r"\A[^\x00-\x1f\x7f]{1,1024}\Z")]
_PROPERTY_TYPES = {"metadata_id": str, "producer": str, "global-cache": str, "cache": bool}


class _Point(msgspec.Struct):
    """A GeoJSON point."""

    type: Literal["Point"]
    coordinates: _Position


class _Polygon(msgspec.Struct):
    """A GeoJSON polygon."""

    type: Literal["Polygon"]
    coordinates: list[Annotated[list[_Position], msgspec.Meta(min_length=4)]]


class _ValidLink(msgspec.Struct):
    """A link as the WIS2 standard allows it to be published."""

    href: str
    rel: str
    type: str = ""
    title: str = ""
    hreflang: str = ""
    length: int = 0
    security: dict[str, Any] = {}


def _fits(value: object, shape: Any) -> bool:
    try:
        msgspec.convert(value, shape)
    except msgspec.ValidationError:
        return False
    return True


def encode(announcement: Announcement, topic: tuple[str, ...]) -> Message:
    """A rename goes out as a new file, since WNM cannot name the old one."""
    if (
        announcement.operation in (Operation.LINK, Operation.MKDIR, Operation.RMDIR)
        or announcement.link_target
        or announcement.renames_directory
    ):
        raise PermanentError("WNM cannot announce a symbolic link or a directory: publish these as v03")
    extra = announcement.extra
    others = {key: value for key, value in extra.items() if key not in _ENVELOPE and key not in _PARTS}
    was_wnm = came_as_wnm(announcement)  # the unknown fields of other formats belong among the properties
    properties = _write_properties(announcement, {} if was_wnm else others)
    geometry = extra.get("geometry")
    fields = {
        "id": str(uuid.uuid4()),
        "conformsTo": [_CORE],
        "type": "Feature",
        "geometry": geometry if geometry and (_fits(geometry, _Point) or _fits(geometry, _Polygon)) else None,
        "properties": properties,
        "links": _write_links(announcement),
    } | (others if was_wnm else {})
    body = msgspec.json.encode(fields)
    if announcement.content is not None and len(announcement.content) <= _MAX_INLINE:
        properties["content"] = {**write_content(announcement.content), "size": len(announcement.content)}
        inline = msgspec.json.encode(fields)
        body = inline if len(inline) <= _MAX_WRITTEN else body
    return Message(body, topic, content_type="application/json")


def _write_properties(announcement: Announcement, others: dict[str, Any]) -> dict[str, Any]:
    properties = {
        name: value
        for name, value in (others | _properties(announcement)).items()
        if name not in ("integrity", "content") and isinstance(value, _PROPERTY_TYPES.get(name, object))
    }
    instant, start, end = (
        _valid_time(properties.pop(name, None)) for name in ("datetime", "start_datetime", "end_datetime")
    )
    properties |= {"start_datetime": start, "end_datetime": end} if start and end else {"datetime": instant}
    properties["pubtime"] = rfc3339(announcement.published, announcement.published_text)
    properties["data_id"] = written_data_id(announcement)
    if announcement.checksum and announcement.checksum.method != "md5":  # which the standard does not allow
        properties["integrity"] = write_digest(announcement.checksum)
    return properties


def written_data_id(announcement: Announcement) -> str:
    """The `data_id` that the announcement has as a WNM: its own, or one among its fields, or its path."""
    fields = {} if came_as_wnm(announcement) else announcement.extra
    passed_on = (fields | _properties(announcement)).get("data_id")
    return announcement.data_id or (str(passed_on) if _fits(passed_on, _DataId) else announcement.rel_path)


def came_as_wnm(announcement: Announcement) -> bool:
    return "links" in announcement.extra


def _valid_time(text: Any) -> str | None:
    seconds = read_time(text)
    return None if seconds is None else rfc3339(seconds, text)


def _write_links(announcement: Announcement) -> list[dict[str, Any]]:
    kept = announcement.extra.get("links")
    links = [link for link in kept if _fits(link, _ValidLink)] if isinstance(kept, list) else []
    file_link = dict(links[0]) if links and links[0]["rel"] in _RELATIONS else {}
    url = announcement.url
    if file_link.get("href") != url:
        file_link.pop("security", None)  # it described another server
    if announcement.operation is Operation.REMOVE:
        file_link["rel"] = "deletion"
    elif announcement.replaces:
        file_link["rel"] = "update"
    elif file_link.get("rel") != "update":
        file_link["rel"] = "canonical"
    file_link["href"] = url
    file_link.pop("length", None)
    if announcement.size is not None:
        file_link["length"] = announcement.size
    return [file_link, *(link for link in links if _WnmLink(rel=link["rel"]).relation not in _RELATIONS)]

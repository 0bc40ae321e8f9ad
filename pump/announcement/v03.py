"""Sarracenia's v03: a JSON object."""

from typing import Any

import msgspec

from pump.announcement import sr3
from pump.announcement.content import read_content, write_content, write_digest
from pump.announcement.limits import MAX_MESSAGE, unknown_fields
from pump.announcement.model import Announcement, Message, Operation
from pump.announcement.times import compact, read_published, read_time
from pump.errors import PermanentError


class _Identity(msgspec.Struct, gc=False):
    """A v03 message's checksum."""

    method: str
    value: str | int | None = None


class _V03Body(msgspec.Struct, rename="camel", gc=False):
    """The body of a v03 message.

    Fields of type Any are ignored when they are wrong: the file can be had without them.
    """

    pub_time: str
    base_url: str
    rel_path: str
    size: int | None = None
    parts: str | None = None
    identity: _Identity | None = None
    integrity: _Identity | None = None
    file_op: dict[str, str | None] | None = None
    retrieve_path: str | None = None
    ret_path: str | None = None
    rename: str | None = None
    mtime: Any = None
    mode: Any = None
    content: Any = None
    blocks: Any = None


def decode(fields: dict[str, Any], topic: tuple[str, ...]) -> Announcement:
    body = msgspec.convert(fields, _V03Body, strict=False)
    if body.blocks:
        raise PermanentError(sr3.BLOCKS)
    identity = body.integrity or body.identity
    checksum, tag = (
        sr3.read_identity(identity.method, str(identity.value or "")) if identity else (None, None)
    )
    size = sr3.read_parts(body.parts) if body.size is None else body.size
    announcement = Announcement(
        base_url=body.base_url,
        rel_path=body.rel_path.lstrip("/"),
        leading_slash=body.rel_path.startswith("/"),
        published=read_published(body.pub_time),
        published_text=body.pub_time,
        size=size,
        checksum=checksum,
        tag=tag,
        mtime=read_time(body.mtime),
        mode=sr3.read_mode(body.mode),
        content=read_content(body.content, size, checksum) if body.content else None,
        retrieve_path=sr3.requote(body.retrieve_path or body.ret_path),
        rename=body.rename or None,
        topic=topic,
        extra=unknown_fields(fields, sr3.RESERVED),
    )
    return _with_operation(announcement, body.file_op) if body.file_op else announcement


# The first whose keys are all present. A hard link is one more name for a file that can be downloaded.
_OPERATIONS = (
    ({"rename"}, Operation.RENAME),
    ({"remove", "directory"}, Operation.RMDIR),
    ({"remove"}, Operation.REMOVE),
    ({"link"}, Operation.LINK),
    ({"directory"}, Operation.MKDIR),
    ({"hlink"}, Operation.CREATE),
)


def _with_operation(announcement: Announcement, file_op: dict[str, str | None]) -> Announcement:
    for keys, operation in _OPERATIONS:
        if keys <= file_op.keys():
            return msgspec.structs.replace(
                announcement,
                operation=operation,
                old_path=file_op.get("rename"),
                renames_directory=operation is Operation.RENAME and "directory" in file_op,
                link_target=file_op.get("link") or None,
            )
    raise PermanentError(f"unknown file operation {next(iter(file_op))[:40]!r}")


def encode(announcement: Announcement, topic: tuple[str, ...]) -> Message:
    known = {
        "pubTime": compact(announcement.published, announcement.published_text),
        "baseUrl": announcement.base_url,
        "relPath": sr3.wire_path(announcement),
        "size": announcement.size if announcement.content is None else len(announcement.content),
        "identity": _identity(announcement),
        "mtime": None if announcement.mtime is None else compact(announcement.mtime),
        "mode": None if announcement.mode is None else f"{announcement.mode:o}",
        "fileOp": _file_op(announcement) or None,
        "retrievePath": announcement.retrieve_path,
        "rename": announcement.rename,
    }
    fields = {key: value for key, value in known.items() if value is not None} | sr3.passed_on(announcement)
    body = msgspec.json.encode(fields)
    if announcement.content is not None:
        inline = msgspec.json.encode(fields | {"content": write_content(announcement.content)})
        body = inline if len(inline) <= MAX_MESSAGE else body
    return Message(body, topic, content_type="application/json")


def _identity(announcement: Announcement) -> dict[str, str] | None:
    if announcement.checksum:
        return write_digest(announcement.checksum)
    return {"method": "arbitrary", "value": announcement.tag} if announcement.tag else None


def _file_op(announcement: Announcement) -> dict[str, str]:
    operation, file_op = announcement.operation, {}
    if operation in (Operation.REMOVE, Operation.RMDIR):
        file_op["remove"] = ""
    if operation in (Operation.MKDIR, Operation.RMDIR) or announcement.renames_directory:
        file_op["directory"] = ""
    if operation is Operation.LINK or announcement.link_target:
        file_op["link"] = announcement.link_target or ""
    if operation is Operation.RENAME:
        file_op["rename"] = announcement.old_path or ""
    return file_op

"""An item as an sr3 message, and the way back for what a callback changes in it."""

import os
import posixpath
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from pump.announcement import Announcement, encode
from pump.announcement.content import write_digest
from pump.announcement.limits import check_fields
from pump.announcement.sr3 import RESERVED, requote
from pump.announcement.times import compact
from pump.errors import PermanentError
from pump.fs.hashing import hash_file
from pump.hooks.item import copied
from pump.hooks.sr3.content import READER
from pump.item import WorkItem, pack
from pump.routing.masks import contain, path_within
from pump.routing.origins import Trust

CALL = "_pump_call"  # the key that tells which call a message, or a copy of it, was made for
DOWNLOADED = 201  # the code in the report of a file that has landed
_PRIVATE = "_deleteOnPost"  # the keys that are not republished
_PLACE = frozenset({"new_dir", "new_file"})
_URL = frozenset({"baseUrl", "relPath", "retrievePath"})
_POSTED_PATH = frozenset({"new_relPath", "new_subtopic", "subtopic"})
# With these, a callback tells sr3 what to republish and where.
_POSTING = _POSTED_PATH | {
    *("new_baseUrl", "new_retrievePath", "topic", "exchangeSplitOverride"),
    *("post_baseUrl", "post_exchange", "post_format", "post_topic"),
}


class Sr3Message(dict[str, Any]):
    """A message as sr3's callbacks know it: v03's fields, the local place, and the usual methods."""

    content: bytes | None = None  # if it came inline
    local_file = ""
    url = ""
    trust = Trust.PUBLIC

    def __missing__(self, key: str) -> str:
        """Make up the keys of version 2 that several of sr3's own callbacks still read.

        sr3 logs their KeyError and delivers the file, which pump would hold back.
        """
        match key:
            case "rename":
                return str(self["relPath"])
            case "partstr":
                return f"1,{self.get('size', 0)},1,0,0"
            case "topic":
                return ".".join(["v02.post" if self["_format"] == "v02" else "v03", *self["subtopic"]])
        raise KeyError(key)

    def copyDict(self, other: Mapping[str, Any] | None) -> None:
        self.update(other or {})

    def dumps(self) -> str:
        return repr(dict(sorted(self.items())))

    def getIDStr(self) -> str:
        return f"{self['baseUrl']} /{self['relPath'].lstrip('/')}"

    def isRetry(self) -> bool:
        return bool(self.retryCount())

    def retryCount(self) -> int:
        return int(self.get("_isRetry", 0))

    def setReport(self, code: int, text: str | None = None) -> None:
        self["report"] = _report(code, text or "")
        self[_PRIVATE].add("report")

    def setSize(self, path: str) -> None:
        self["size"] = os.path.getsize(path)

    def computeIdentity(self, path: str, o: object, offset: int = 0, data: object = None) -> None:
        if checksum := hash_file(path, "sha512").checksum:
            self["identity"] = write_digest(checksum)

    def updatePaths(self, options: object, new_dir: str | None = None, new_file: str | None = None) -> None:
        self["new_dir"], self["new_file"] = new_dir or self["new_dir"], new_file or self["new_file"]
        self.update(_posted_path(_path_of(self), options))

    def getContent(self, options: object = None) -> bytes:
        """Return the file's bytes: from the local file, the message, `baseDir` or else its server."""
        if self.local_file:
            return Path(self.local_file).read_bytes()
        if self.content is not None:
            return self.content
        base = getattr(options, "baseDir", None)
        if base and os.path.isfile(path := contain(base, self.get("old_relPath", self["relPath"]))):
            return Path(path).read_bytes()
        return READER.get().read(self.url, self.trust)


class Translation:
    """One item's message for one call. `fields` stay as they were, to show what the callback has changed."""

    def __init__(self, item: WorkItem, entry_point: str, options: object) -> None:
        self._item = item
        self._entry_point = entry_point
        self._before_work = entry_point == "after_accept"
        if self._before_work and not item.done:
            item.sr3_fields, item.fetch_url = {}, ""  # it may have been sent back to the beginning
        self.fields = self._fields(options)

    def message(self) -> Sr3Message:
        item = self._item
        message = Sr3Message(copied(self.fields))
        message.content = item.announcement.content
        message.local_file = item.location if item.location and item.landed else item.source_path
        message.url, message.trust = item.fetch_url or item.url, item.link.trust
        return message

    def _fields(self, options: object) -> dict[str, Any]:
        item, announcement = self._item, self._item.announcement
        checksum = (item.file and item.file.checksum) or announcement.checksum
        known = msgspec.structs.replace(announcement, extra={}, size=item.size, checksum=checksum)
        public: dict[str, Any] = announcement.extra | msgspec.json.decode(encode(known, "v03", ()).body)
        path = item.location or item.nominal_path or item.source_path or f"/{item.rel_path}"
        directory, name = posixpath.split(path)
        is_v02 = announcement.topic[:1] == ("v02",)
        implied = {"source": _source(options), **({"to_clusters": "ALL"} if is_v02 else {})}
        private = {
            "_format": "v02" if is_v02 else "v03",
            "exchange": getattr(options, "exchange", None) or "",
            "local_offset": 0,
            "subtopic": _subtopic(announcement),
            "new_baseUrl": getattr(options, "post_baseUrl", None) or announcement.base_url,
            **_posted_path(path, options),
            **item.sr3_fields,
            "new_dir": directory,
            "new_file": name,
            CALL: (item.id, item.claim, self._entry_point),
        }
        if item.attempts:
            private["_isRetry"] = item.attempts
        fields = implied | public | private
        if not self._before_work:  # from here on, sr3's message describes the local copy
            for key in ("baseUrl", "relPath", "subtopic"):
                if fields[key] != fields[f"new_{key}"]:
                    fields[f"old_{key}"], fields[key] = fields[key], fields[f"new_{key}"]
            if item.location:
                fields["new_path"] = path
                fields.pop("retrievePath", None)
                fields.setdefault("report", _report(DOWNLOADED, "Download successful"))
        return fields | {_PRIVATE: fields.keys() - announcement.extra.keys() - implied.keys() - RESERVED}

    def take_place(self, message: Mapping[str, Any]) -> bool:
        """Give the item the path that the message now has, and return whether that is a new one."""
        item, path = self._item, _path_of(message)
        if path == _path_of(self.fields):
            return False
        if item.root:
            try:
                item.location = path_within(item.root, path)
            except PermanentError as error:
                raise PermanentError(str(error).replace("item.path", "new_dir/new_file")) from None
        else:
            item.nominal_path = os.path.normpath(path)
        return True

    def take_changes(self, message: Mapping[str, Any], *, publishes: bool) -> None:
        """Carry a callback's changes over to the item. Raise PermanentError for one that has no effect."""
        if message == self.fields:
            return
        item, fields = self._item, self.fields
        changed = {
            key: value
            for key, value in message.items()
            if (key not in fields or fields[key] != value) and key not in (_PRIVATE, *_PLACE)
        }
        if not self._before_work:
            changed |= {f"new_{key}": changed.pop(key) for key in ("baseUrl", "relPath") if key in changed}
        if publishes and self._entry_point != "after_post":
            self._refuse_posting(changed, moved=bool(item.root) and _path_of(message) != _path_of(fields))
        hidden = {*message.get(_PRIVATE, ()), *RESERVED, *_POSTING, *(k for k in changed if k[:1] == "_")}
        kept = {key: value for key, value in item.sr3_fields.items() if key in message}
        extra = {key: value for key, value in item.announcement.extra.items() if key in message}
        kept |= {key: message[key] for key in extra.keys() & hidden}
        kept |= {key: value for key, value in changed.items() if key in hidden}
        extra = {key: value for key, value in (extra | changed).items() if key not in hidden}
        try:  # a value that the journal cannot store would stop the whole flow
            extra = msgspec.to_builtins(extra, enc_hook=str, str_keys=True)
            msgspec.msgpack.decode(pack([kept, extra]), type=list[dict[str, Any]])
        except (TypeError, ValueError, OverflowError, RecursionError, msgspec.MsgspecError) as error:
            raise PermanentError(f"the callback's message cannot be stored: {error}") from None
        url = _url_of(message) if self._before_work and item.root and changed.keys() & _URL else ""
        self.take_place(message)
        item.sr3_fields, item.fetch_url = kept, url or item.fetch_url
        item.announcement = msgspec.structs.replace(item.announcement, extra=extra)

    def _refuse_posting(self, changed: Mapping[str, Any], *, moved: bool) -> None:
        """A callback that moves a file may say so in what is republished, which follows the file anyway."""
        for key in sorted(changed.keys() & (_POSTING - _POSTED_PATH if moved else _POSTING)):
            if str(changed[key]).strip("/") != str(self.fields.get(key)).strip("/"):
                raise PermanentError(
                    f'the callback has changed "{key}", but pump republishes a file as and where it is: '
                    "use the keys of [[flow.publish]]"
                )


def _report(code: int, text: str) -> dict[str, object]:
    return {"code": code, "message": text, "timeCompleted": compact(time.time())}


def _path_of(message: Mapping[str, Any]) -> str:
    return f"{message['new_dir']}/{message['new_file']}"


def _url_of(message: Mapping[str, Any]) -> str:
    announcement = Announcement(
        base_url=message["baseUrl"],
        rel_path=message["relPath"].lstrip("/"),
        retrieve_path=requote(message.get("retrievePath")),
    )
    check_fields(announcement)
    return announcement.url


def _posted_path(path: str, options: object) -> dict[str, Any]:
    base = (getattr(options, "post_baseDir", None) or "").rstrip("/")
    below = path.removeprefix(f"{base}/").lstrip("/")
    return {"new_relPath": below, "new_subtopic": below.split("/")[:-1]}


def _source(options: Any) -> str:
    """Return the name that sr3 gives to the origin of a message that names none."""
    return str(options.source or (options.broker and options.broker.url.username) or "anonymous")


def _subtopic(announcement: Announcement) -> list[str]:
    match announcement.topic:
        case ("v02" | "v03", "post", *levels) | ("v03", *levels):
            return levels
    return list(announcement.topic) or announcement.rel_path.split("/")[:-1]

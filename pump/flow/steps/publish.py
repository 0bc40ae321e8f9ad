"""Announcing a delivered file onward. What is said is true of the file as it is now."""

import contextlib
import hashlib
import os
from pathlib import Path
from typing import Any

import msgspec

from pump.announcement import Announcement, Operation, encode, topic_for
from pump.announcement.wnm import came_as_wnm, written_data_id
from pump.background import in_thread
from pump.brokers import open_broker, split_topic
from pump.config.brokers import Publish
from pump.config.flow import Flow
from pump.config.remote import Remotes
from pump.config.sources import PollSettings, WatchSettings
from pump.connections.logins import RefusalStore
from pump.errors import PermanentError
from pump.flow.mirror import renames
from pump.fs.hashing import hash_file
from pump.item import FileStat, FileUse, HashedFile, WorkItem
from pump.journal.outputs.published import Published

_CARRIED = {"v02": {"md5", "sha512"}, "v03": {"md5", "sha512"}}


class PublishOutput:
    """The output of one [[flow.publish]]. With `published`, it knows which WNM files it has announced."""

    def __init__(
        self,
        settings: Publish,
        flow: Flow,
        remotes: Remotes,
        published: Published | None = None,
        logins: RefusalStore | None = None,
    ) -> None:
        self._published = published
        self._settings = settings
        self.file_use = FileUse.READS if settings.base_url else FileUse.NONE
        self._base_dir = str(flow.base_dir(settings) or "").rstrip("/")
        places = (source for source in flow.source if isinstance(source, WatchSettings | PollSettings))
        self._places = {place.base_url: place.url.path.rstrip("/") for place in places}
        self._topic = split_topic(settings.url, settings.topic or "")
        broker = open_broker(settings, remotes, logins)
        self._publisher = broker.publisher(settings.exchange)
        self.probe = self._publisher.connect
        self.close = self._publisher.close
        details = (settings.exchange, settings.topic or settings.topic_prefix, settings.format)
        self.name = " ".join(filter(None, ("publish", str(settings.url), *details)))

    async def deliver(self, item: WorkItem) -> None:
        if self._settings.base_url and item.location:
            announcement = await self._local_copy(item)
        elif item.source_path and item.is_file and 0 < (item.size or 0) <= self._settings.inline:
            content = await in_thread(_watched_content, item)
            announcement = msgspec.structs.replace(self._original(item), content=content)
        else:
            announcement = self._original(item)
        if self._settings.format == "wnm" and (await self._announced_before(announcement) or item.is_update):
            announcement = msgspec.structs.replace(announcement, replaces=True)
        await self.announce(announcement)

    async def _announced_before(self, announcement: Announcement) -> bool:
        """Note this `data_id`, and return whether it has gone out with another publication time.

        WIS2's caches ignore a `data_id` that they know, even a deleted one, unless it comes as an update.
        For a relayed WNM that is its originator's to say.
        """
        if self._published is None or came_as_wnm(announcement):
            return False
        return await self._published.note(self.name, written_data_id(announcement), announcement.published)

    async def announce(self, announcement: Announcement) -> None:
        format, prefix = self._settings.format, self._settings.topic_prefix
        if format == "wnm" and not (announcement.is_file or announcement.operation is Operation.REMOVE):
            return  # it has no words for links and directories
        topic = self._topic or topic_for(announcement, format, prefix)
        await self._publisher.publish(encode(announcement, format, topic))

    def _original(self, item: WorkItem) -> Announcement:
        """The file stays where it was announced, but a download has shown what is really there."""
        changes: dict[str, Any] = {"base_url": self._settings.base_url} if self._settings.base_url else {}
        directory = self._places.get(item.announcement.base_url)
        if directory is not None and self._settings.base_url and self._settings.base_dir:
            rel_path = self._below_base(f"{directory}/{item.rel_path}")
            above = rel_path.removesuffix(item.rel_path)
            changes |= {"rel_path": rel_path, "old_path": (old := item.announcement.old_path) and above + old}
        if item.file and not item.conversion:
            changes |= {"size": item.file.stamp.size, "checksum": item.file.checksum}
        return msgspec.structs.replace(item.announcement, **changes) if changes else item.announcement

    async def _local_copy(self, item: WorkItem) -> Announcement:
        changes: dict[str, Any] = {
            "base_url": self._settings.base_url,
            "rel_path": self._below_base(item.location),
            "leading_slash": False,
            "retrieve_path": None,
            "rename": None,
        }
        if item.conversion:  # these describe the origin's file, which is another
            changes |= {"data_id": None, "extra": _without_labels(item.announcement.extra, item.packing)}
        if item.is_file:
            file = await self._as_it_is(item)
            changes |= {"size": file.stamp.size, "checksum": file.checksum, "tag": None, "content": None}
            if item.announcement.mtime is None or file is not item.file:
                changes["mtime"] = file.stamp.mtime_ns / 1e9
            if 0 < file.stamp.size <= self._settings.inline:
                changes["content"] = await in_thread(Path(item.location).read_bytes)
        if item.operation is Operation.RENAME and item.old_location:
            changes["old_path"] = self._below_base(item.old_location)
        elif item.operation is Operation.RENAME:  # the old name was never here
            return renames.new_half(msgspec.structs.replace(item.announcement, **changes))
        return msgspec.structs.replace(item.announcement, **changes)

    def _below_base(self, location: str) -> str:
        if not location.startswith(f"{self._base_dir}/"):
            raise PermanentError(f"{location} is not in base_dir, which is {self._base_dir}")
        return location[len(self._base_dir) + 1 :]

    async def _as_it_is(self, item: WorkItem) -> HashedFile:
        try:
            stamp = FileStat.of(os.stat(item.location))
        except FileNotFoundError:
            raise PermanentError(
                f"{item.location} is gone, so it cannot be announced: a hook that moves it must set item.path"
            ) from None
        method = item.file.checksum.method if item.file and item.file.checksum else None
        if not self._carries(method):
            method = "sha512"
        elif item.file and item.file.stamp == stamp:
            return item.file
        return await in_thread(hash_file, item.location, method or "sha512")

    def _carries(self, method: str | None) -> bool:
        """Whether every reader of the format can verify this digest."""
        return method in _CARRIED.get(self._settings.format, {"sha256", "sha384", "sha512"})


def _without_labels(extra: dict[str, Any], packing: str) -> dict[str, Any]:
    """An announcement's other fields, without the media type if that is of a packed file."""
    if not packing:
        return extra
    extra = {name: value for name, value in extra.items() if name != "contentType"}
    match extra.get("links"):
        case [dict(link), *others]:
            extra["links"] = [{name: value for name, value in link.items() if name != "type"}, *others]
    return extra


def _watched_content(item: WorkItem) -> bytes | None:
    """None if the file is no longer the one that was announced."""
    checksum = item.announcement.checksum
    with contextlib.suppress(OSError), open(item.source_path, "rb") as file:
        content = file.read(item.size)
        if checksum and hashlib.new(checksum.method, content).digest() == checksum.digest:
            return content
    return None

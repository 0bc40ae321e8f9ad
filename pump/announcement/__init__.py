"""Announcements, and their wire formats."""

from pump.announcement.formats import Format, decode, encode, topic_for
from pump.announcement.geometry import intersects
from pump.announcement.limits import DIGESTS, validate
from pump.announcement.model import Announcement, Checksum, Message, Operation
from pump.announcement.wnm import centre

__all__ = [
    "DIGESTS",
    "Announcement",
    "Checksum",
    "Format",
    "Message",
    "Operation",
    "centre",
    "decode",
    "encode",
    "intersects",
    "topic_for",
    "validate",
]

"""Announcements, and their wire formats."""

from pump.announcement.model import Announcement, Checksum, Message, Operation

__all__ = ["Announcement", "Checksum", "Message", "Operation"]

"""Decisions about announcements. They take values and a time, and return values."""

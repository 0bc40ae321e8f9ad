"""The names of `pump.logins` that the controller uses."""

from pump.logins import ANSWER_TIME, WINDOW, Login, MemoryStore, Store

__all__ = ["ANSWER_TIME", "WINDOW", "Login", "MemoryStore", "Store"]

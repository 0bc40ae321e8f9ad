"""A user's regular expression, matched with a time limit.

`re` has no timeout, so the `regex` package does the matching. Its syntax and its character classes differ a
little, so a pattern is checked by `re` and then rewritten to mean the same.
"""

import re
import time
from collections.abc import Callable
from typing import Annotated

import regex
from pydantic import PlainSerializer, PlainValidator

from pump.announcement.limits import MAX_PATH
from pump.config.types import compile_pattern
from pump.errors import PermanentError

CPU_LIMIT = 0.2  # seconds, for one search

_FIRST_TIMEOUT = 0.002
_SLOW_RESULTS_KEPT = 2000
_MAY_BACKTRACK = re.compile(r"[*+?{|]")

Match = re.Match[str] | regex.Match[str]


class PatternTimeoutError(PermanentError):
    """A search used up its time limit."""


class TimedPattern:
    """A compiled regular expression whose searches cannot take more than `CPU_LIMIT`."""

    def __init__(self, value: object) -> None:
        self._plain: re.Pattern[str] = (
            value._plain if isinstance(value, TimedPattern) else compile_pattern(value)
        )
        self.pattern: str = self._plain.pattern
        self.groups: int = self._plain.groups
        self.groupindex: dict[str, int] = dict(self._plain.groupindex)
        self._timed = _translate(self._plain) if _MAY_BACKTRACK.search(self.pattern) else None
        # Each stage searches a path again, and only the first runs where it may take its time.
        self._slow: dict[str, Match | bool | None] = {}  # False: it timed out
        # Finds the first match. Raises PatternTimeoutError if that takes too long.
        self.search: Callable[[str], Match | None] = self._search if self._timed else self._plain.search

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TimedPattern) and self._plain == other._plain

    def __hash__(self) -> int:
        return hash(self._plain)

    def __repr__(self) -> str:
        return f"TimedPattern({self.pattern!r})"

    def __reduce__(self) -> tuple[type, tuple[object]]:
        return TimedPattern, (self._plain,)

    def _search(self, text: str) -> Match | None:
        assert self._timed
        try:
            # This keeps the GIL, which is dear to get back. Keyword arguments would double the cost.
            return self._timed.search(text, None, None, False, False, _FIRST_TIMEOUT)
        except TimeoutError:
            found = self._slow.get(text, True)
        if found is True:
            found = _search_slowly(self._timed, text)
            if len(self._slow) >= _SLOW_RESULTS_KEPT:
                self._slow.clear()
            if len(text) <= MAX_PATH:
                self._slow[text] = found
        if isinstance(found, bool):
            raise PatternTimeoutError(
                f"the pattern '{self.pattern}' took more than {CPU_LIMIT} s of CPU: "
                'rewrite it so that it backtracks less, with fewer ".*" and no repeat inside a repeat'
            )
        return found

    def search_or_skip(self, text: str) -> Match | None:
        """Find the first match, and take a timeout for none. For texts that are not an item's own."""
        try:
            return self.search(text)
        except PatternTimeoutError:
            return None

    def remove_from(self, text: str) -> str:
        """Return the text without the first match."""
        found = self.search(text)
        return text[: found.start()] + text[found.end() :] if found else text


Pattern = Annotated[TimedPattern, PlainValidator(TimedPattern), PlainSerializer(lambda each: each.pattern)]


def _search_slowly(pattern: regex.Pattern[str], text: str) -> Match | bool | None:
    """Search with the GIL released, and return False once a try has had the whole limit.

    The library's timeout also counts the time in which this thread did not run, as on a busy or paused host.
    """
    timeout = 1.25 * CPU_LIMIT
    while True:
        began = time.thread_time()
        try:
            return pattern.search(text, concurrent=True, timeout=timeout)
        except TimeoutError:
            if time.thread_time() - began >= CPU_LIMIT:
                return False
            timeout *= 2


_ESCAPE = r"\\N\{[^}]*\}|\\."
TOKEN = re.compile(
    rf"""{_ESCAPE}
    | \[ \^?+ \]?+ (?:\\.|[^]\\])* \]                  # a set
    | \(\?\# (?:\\.|[^)\\])* \)                        # a comment
    | \(\? (?P<on>[a-zA-Z]*) (?:-(?P<off>[a-z]+))? :   # a group with flags
    | \{{ (?:[0-9]+|[0-9]*,[0-9]*) \}}                 # a count
    | .""",
    re.VERBOSE | re.DOTALL,
)
_SET_TOKEN = re.compile(rf"\\(?:x..|u.{{4}}|U.{{8}}|[0-7]{{1,3}})|{_ESCAPE}|.", re.DOTALL)
_REST_OF_LINE = re.compile(r"(?:\\.|[^\n])*", re.DOTALL)
_WORD = r"[\p{L}\p{N}_]"
_CLASSES = {r"\w": _WORD, r"\W": r"[^\p{L}\p{N}_]", r"\s": r"[\s\x1c-\x1f]", r"\S": r"[^\s\x1c-\x1f]"}
_BOUNDARIES = {
    r"\b": rf"(?:(?<={_WORD})(?!{_WORD})|(?<!{_WORD})(?={_WORD}))",
    r"\B": rf"(?:(?<={_WORD})(?={_WORD})|(?<!{_WORD})(?!{_WORD}))",
}


def _translate(plain: re.Pattern[str]) -> regex.Pattern[str]:
    r"""Compile a pattern of `re` for `regex`.

    That would read `x{e}` as a fuzzy match and `[[:alpha:]]` as a class, and has other characters in `\w`.
    """
    source, position, parts = plain.pattern, 0, []
    flags = {letter for letter in "aimsx" if plain.flags & re.RegexFlag[letter.upper()]}
    scopes = [flags]  # the flags in each open group
    while found := TOKEN.match(source, position):
        token, position, scope = found[0], found.end(), scopes[-1]
        classes = {} if "a" in scope else _CLASSES
        if token == "(" or found["on"] is not None:
            on = found["on"] or ""
            scopes.append((scope | set(on)) - set(found["off"] or "") - set("a" if "u" in on else ""))
        elif token == ")":
            scopes.pop()
        elif token == "#" and "x" in scope:
            comment = _REST_OF_LINE.match(source, position)
            token, position = "", comment.end() if comment else position
        elif token.startswith("["):
            token = _translate_set(token, classes)
        elif token == "{":
            token = r"\{"
        elif classes:
            token = classes.get(token) or _BOUNDARIES.get(token, token)
        parts.append(token)
    try:
        return regex.compile(f"(?V1{''.join(flags)}-f){''.join(parts)}")
    except regex.error as error:
        raise ValueError(f"'{source}' cannot be given a time limit ({error}): simplify it") from None


def _translate_set(text: str, classes: dict[str, str]) -> str:
    """Escape whatever in a set `regex` would take for an operator or a nested set."""
    opening = "[^" if text.startswith("[^") else "["
    tokens = _SET_TOKEN.findall(text[len(opening) : -1])
    parts, may_start_range = [], False
    for number, token in enumerate(tokens, start=1):
        if token == "-" and may_start_range and number < len(tokens):
            parts.append("-")
            may_start_range = False
        else:
            may_start_range = parts[-1:] != ["-"]
            parts.append(f"\\{token}" if token in "[]^-&|~:" else classes.get(token, token))
    return f"{opening}{''.join(parts)}]"

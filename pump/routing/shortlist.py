"""Which of many patterns can match a text, told from the plain text that each of them requires."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from pump.config.pattern import TOKEN

PIECE = 3  # characters, by which patterns are looked up
FEW = 16  # so many patterns are simply all tried

_REPEAT = re.compile(r"[*+?]|\{[0-9,]+\}")
_PLAIN = re.compile(r"[^\\.^$*+?{}\[\]()|]|\\[^0-9A-Za-z]")
# Flags, comments, conditions, and escapes of more than one letter: patterns with these are always tried.
_UNUSUAL = re.compile(r"\(\?(?![:=!]|<[=!]|P<)|\\[0-9xuUN]")

Requirement = tuple[str, ...]  # every match holds one of these texts


class Shortlist:
    """An index of patterns. Its cost for a text depends on the text's length, not on their number."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._always: list[int] = []
        self._by_piece: dict[str, list[tuple[str, int]]] = {}
        required = [requirements(pattern) if len(patterns) > FEW else [] for pattern in patterns]
        uses = Counter(
            piece for each in required for texts in each for text in texts for piece in _pieces(text)
        )
        for number, each in enumerate(required):
            if not each:
                self._always.append(number)
                continue
            choices = [[(min(_pieces(text), key=uses.__getitem__), text) for text in texts] for texts in each]
            for piece, text in min(choices, key=lambda choice: sum(uses[piece] for piece, _ in choice)):
                self._by_piece.setdefault(piece, []).append((text, number))

    def candidates(self, text: str) -> Iterable[int]:
        """The positions of the patterns that may match, in order. No other can."""
        if not self._by_piece:
            return self._always
        entries = (
            entry for piece in self._by_piece.keys() & _pieces(text) for entry in self._by_piece[piece]
        )
        return sorted({number for needed, number in entries if needed in text}.union(self._always))


def _pieces(text: str) -> list[str]:
    return [text[start : start + PIECE] for start in range(len(text) - PIECE + 1)]


def requirements(pattern: str) -> list[Requirement]:
    """What any match of a valid pattern must hold. In doubt, something is left out."""
    if _UNUSUAL.search(pattern):
        return []
    return _read_group(found[0] for found in TOKEN.finditer(pattern))


def _read_group(tokens: Iterator[str]) -> list[Requirement]:
    """Read up to the group's closing bracket, or the pattern's end."""
    # Each part of a branch is a plain character, what a group requires, or None for anything else.
    branches: list[list[str | list[Requirement] | None]] = [[]]
    for token in tokens:
        parts = branches[-1]
        if token == ")":
            break
        if token == "|":
            branches.append([])
        elif token in ("(", "(?:"):
            parts.append(_read_group(_without_name(token, tokens)))
        elif _REPEAT.fullmatch(token):
            parts[-1:] = [None]
        else:
            parts.append(token[-1] if _PLAIN.fullmatch(token) else None)
    found = [_of_branch(parts) for parts in branches]
    if len(found) == 1 or not all(found):
        return found[0] if len(found) == 1 else []
    return [tuple(text for each in found for text in max(each, key=lambda texts: min(map(len, texts))))]


def _without_name(opening: str, tokens: Iterator[str]) -> Iterator[str]:
    """The tokens of a group's content. A lookaround gets an empty branch, so that it requires nothing."""
    first = next(tokens)
    if opening != "(" or first != "?":
        yield first
    elif next(tokens) == "P":
        while next(tokens) != ">":
            pass
    else:
        yield "|"
    for token in tokens:  # noqa: UP028 (`yield from` would close the outer group's tokens with this one)
        yield token


def _of_branch(parts: list[str | list[Requirement] | None]) -> list[Requirement]:
    found: list[Requirement] = []
    text = ""
    for part in (*parts, None):
        if isinstance(part, str):
            text += part
            continue
        if len(text) >= PIECE:
            found.append((text,))
        text = ""
        found += part or []
    return found

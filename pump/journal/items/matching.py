"""SQL conditions that find text in any letter case, in both engines. URLs are stored percent-encoded."""

from urllib.parse import quote, unquote

Condition = tuple[str, list[object]]

_MOST_REPLACEMENTS = 16  # SQLite's parser nests little deeper. Further characters must match as typed


def in_text(column: str, text: str) -> Condition:
    return _contains(column, [(char, _other_cases(char)) for char in text])


def in_url(column: str, text: str) -> Condition:
    """The text may be percent-encoded or not."""
    text = text if "\ufffd" in unquote(text) else unquote(text)
    return _contains(column, [(_stored(char), _other_spellings(char)) for char in text])


def in_name(column: str, text: str) -> Condition:
    """For a column that holds URLs, but plain text for what has none."""
    url, plain = in_url(column, text), in_text(column, text)
    return url if url == plain else either(url, plain)


def either(*conditions: Condition) -> Condition:
    return _join(" OR ", conditions)


def each_of(*conditions: Condition) -> Condition:
    return _join(" AND ", conditions)


def _join(word: str, conditions: tuple[Condition, ...]) -> Condition:
    return f"({word.join(sql for sql, _ in conditions)})", [v for _, values in conditions for v in values]


def _stored(char: str) -> str:
    return char if char.isascii() else quote(char, errors="replace")


def _other_cases(char: str) -> list[str]:
    """SQLite's lower() knows only ASCII."""
    return [] if char.isascii() or len(other := char.swapcase()) > 1 or other == char else [other]


def _other_spellings(char: str) -> list[str]:
    if not char.isascii():
        return [quote(other) for other in _other_cases(char)]
    return [] if char in "%/" or quote(char) == char else [quote(char)]


def _contains(column: str, characters: list[tuple[str, list[str]]]) -> Condition:
    """Each character comes with its other spellings, which are replaced by its first one in the text."""
    replacements: dict[str, str] = {}
    needle = ""
    for char, others in characters:
        needle += replacements.get(char, char)
        if char not in replacements and len(replacements) < _MOST_REPLACEMENTS:
            replacements |= dict.fromkeys(others, char)
    sql, parameters = f"lower({column})", list[object]()
    for pair in replacements.items():
        sql = f"replace({sql}, lower(?), lower(?))"
        parameters += pair
    pattern = needle.replace("!", "!!").replace("%", "!%").replace("_", "!_")
    return f"{sql} LIKE lower(?) ESCAPE '!'", [*parameters, f"%{pattern}%"]

"""The last line that a failed job has printed.

It may be anything, so it is no part of the error. It travels in fields named `last_line`, which the console
empties for a visitor with no login.
"""

FIELD = "last_line"
_LONGEST = 300


def last_line_of(output: str) -> str:
    return output.strip().rpartition("\n")[2].strip()[-_LONGEST:]


def with_last_line(error: str, last_line: str) -> str:
    """An error in words for whoever may read jobs' output."""
    return f"{error}; it last printed: {last_line}" if last_line else error

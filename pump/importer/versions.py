"""Telling Sarracenia's version 2 from sr3, and the defaults in which they differ."""

import re
from pathlib import Path

from pump.importer.lines import read_lines
from pump.importer.options import PLUGINS, canonical

TREES = {2: "sarra", 3: "sr3"}  # each version's directory below ~/.config and ~/.cache

# What version 2 has before it reads default.conf, and what each component sets after that.
V2_DEFAULTS = {
    "topicPrefix": "v02.post",
    "mirror": "off",
    "inlineByteMax": "1024",
    "sundew_compat_regex_first_match_is_zero": "on",
}
V2_COMPONENTS: dict[str, dict[str, str]] = {
    "subscribe": {"download": "on", "mirror": "off", "acceptUnmatched": "off", "exchange": "xpublic"},
    "sarra": {"download": "on", "mirror": "on", "acceptUnmatched": "on", "post_exchange": "xpublic"},
    "sender": {"download": "on", "mirror": "on", "acceptUnmatched": "off", "exchange": "xpublic"},
    "shovel": {"acceptUnmatched": "on"},
    "winnow": {"acceptUnmatched": "on", "nodupe_ttl": "1200"},
    "watch": {"post_topicPrefix": "v02.post"},
    "post": {"post_topicPrefix": "v02.post"},
    "poll": {"post_topicPrefix": "v02.post", "acceptUnmatched": "off", "fileAgeMax": "60d"},
}

_PROGRAM = re.compile(
    r"(?<![A-Za-z0-9])sr_(subscribe|sarra|sender|shovel|winnow|watch|c?post|cpump|poll|report)(?![A-Za-z0-9])"
)
_OLD_SPELLING = re.compile(
    r"queue_name|accept_unmatch(ed)?|report_back|notify_only|no_download|destination|suppress_duplicates|"
    r"caching|heartbeat|(post_)?(topic_prefix|base_dir|base_url|document_root|exchange_suffix)",
    re.IGNORECASE,
)
_DIFFERENCE = "its topics start with v02.post, and its subscribers reject what no mask matches"


def detect(file: Path, home: Path | None) -> tuple[int, str]:
    """Return a file's version, and a note on how that was told, if it might be wrong.

    Comments do not count: those of sr3's own examples still name version 2's programs.
    """
    if home and home.name == TREES[2]:
        return 2, ""
    lines = [words for _, words in read_lines(file)]
    for words in lines:
        if program := _PROGRAM.search(" ".join(words).partition(" #")[0]):
            return 2, f"taken for version 2, since it names {program[0]}: {_DIFFERENCE}. For sr3, give --v3"
    for name, *_ in lines:
        if _OLD_SPELLING.fullmatch(name) or canonical(name) in PLUGINS:
            return 3, (
                f"taken for sr3, though {name} is from version 2. "
                f"If that version ran this file, import it with --v2: {_DIFFERENCE}"
            )
    return 3, ""

import random
import re
import warnings

import pytest

from pump.routing.shortlist import Shortlist, requirements


@pytest.mark.parametrize(
    ("pattern", "required"),
    [
        (r"^.*/CYVR-.*\.xml$", [("/CYVR-",), (".xml",)]),
        (r"^(?:.*SACN.*|.*FTCN.*)", [("SACN", "FTCN")]),
        (r"abcd?ef(?P<name>ghi)(jkl)*", [("abc",), ("ghi",)]),
        (r"(?!abc)(?<=def)ghi", [("ghi",)]),
        (r"abc|d", []),
        (r"(?i)abc", []),
        (r"\x41bcd", []),
    ],
)
def test_only_what_every_match_holds_is_required(pattern, required):
    assert requirements(pattern) == required


def test_no_pattern_that_matches_is_left_out():
    rng = random.Random(1)
    parts = [
        *"ab.|()*+?^${}]",
        "aab",
        "bab",
        "abba",
        "(?:",
        "(?!",
        "(?<!a)",
        "(?=",
        "(?P<abb>",
        "[ab|(]",
        "[^a]",
    ]
    parts += ["{0,2}", "{2}", "{,1}", r"\.", r"\b", r"\(", "(?i:A)", "(aba|bbb)", r"\141", "(?P=abb)"]
    patterns = []
    while len(patterns) < 1500:
        try:
            with warnings.catch_warnings(action="error"):
                patterns.append(re.compile("".join(rng.choices(parts, k=rng.randint(1, 6)))))
        except (re.error, Warning):
            continue
    shortlist = Shortlist([pattern.pattern for pattern in patterns])
    for _ in range(300):
        text = "".join(rng.choices("aaaabbbb.({", k=rng.randint(0, 10)))
        candidates = set(shortlist.candidates(text))
        assert [p.pattern for n, p in enumerate(patterns) if n not in candidates and p.search(text)] == []


def test_few_of_a_thousand_imported_masks_are_tried():
    shortlist = Shortlist([*(rf"^.*/bulletins/.*_ST{n:04}_.*" for n in range(1000)), ""])
    assert list(shortlist.candidates("https://a.example/bulletins/SA_ST0765_1200")) == [765, 1000]

"""An imported configuration puts each file where sr3 put it."""

import os
import time
from datetime import datetime

import pytest

from pump.announcement import decode
from pump.errors import PermanentError, SettingsError
from pump.routing.masks import Masks
from tests.announcement.examples import v03
from tests.cases import cases

CASES = cases("placement")
NOW = 1_700_000_000
BULLETIN = "SA/SACN31_CWAO_051200_RRA_12345:ucar"

# Where sr3's result looks accidental and pump does otherwise: the place, and what the import says of it.
SAFER = {
    "flatten_leading_slash": ("/data/a_b.txt", "pump does not"),
    "filename_NONE_appends_extension": ("/data/SACN31_CWAO_051200_RRA_12345", "keeps the announced name"),
    "group_too_high": ("/data/TMP_AGL-2m.grib2", "no such group"),
    "dollar_in_relpath_expanded": ("/data/a$b/${CONFIG}/c$d.txt", ""),
}
REFUSED = {
    "undefined_variable": (SettingsError, "NOT_SET"),
    "dotdot_not_sanitised": (PermanentError, r"\.\."),
}


def place(home, lines, component="subscribe", **fields):
    home.convert("\n".join(lines), component)
    masks, announcement = Masks(home.settings.flow[0]), decode(v03(**fields))
    choice = masks.choose(announcement)
    return masks.place(announcement, choice, NOW).path if choice.mask.accept else None


def place_case(home, name):
    case = CASES[name]
    fields = {key: case[key] for key in ("baseUrl", "relPath", "pubTime")} | case["fields"]
    return place(home, case["config"], case["component"], **fields)


@pytest.mark.parametrize("name", [name for name in CASES if name not in SAFER | REFUSED])
def test_a_file_lands_where_sr3_put_it(home, name):
    expected = CASES[name]["expect"]["path"]
    assert place_case(home, name) == (expected and os.path.join(home.path, expected))


@pytest.mark.parametrize("name", SAFER)
def test_sr3s_accidents_are_not_repeated(home, name):
    path, note = SAFER[name]
    assert CASES[name]["quirk"]
    assert place_case(home, name) == path
    assert note in home.notes


@pytest.mark.parametrize("name", REFUSED)
def test_sr3s_unsafe_places_are_refused(home, name):
    error, cause = REFUSED[name]
    assert CASES[name]["quirk"]
    with pytest.raises(error, match=cause):
        place_case(home, name)


@pytest.mark.parametrize(
    ("lines", "path", "expected"),
    [
        ("directory /d; accept obs|.*z; reject .*", "obs/a", None),
        ("directory /d; accept (?i).*OBS/; reject .*", "obs/a", "/d/a"),
        ("directory /d; acceptUnmatched off; reject .*z", "obs/a", None),
        ("directory /d; accept .*z; directory /rest", "obs/a", "/rest/a"),
        ("directory /d/${1}; accept .*/(x)/", "obs/a", "/d/a"),
        ("directory /d/{x} # mine", "obs/a", "/d/{x}/a"),
        ("directory /d; mirror; strip 1; baseDir /v.w", "top/v.w/obs/a", "/d/obs/a"),
        ("directory /d; mirror; strip 1; accept .*z; strip 0; accept .*", "obs/a", "/d/obs/a"),
        ("directory /d; accept .* DESTFN=latest", "obs/a", "/d/latest"),
        ("directory /d; filename HEADFN", BULLETIN, "/d/SACN31_CWAO"),
        ("directory /d/${A1}${A2}${ii}/${Gg}/${BBB}/${1}; accept .*/(..)/ WHATFN", BULLETIN,
         "/d/CN31/00/RRA/SA/SACN31_CWAO_051200_RRA_12345"),
        ("declare env SITE=/d; directory ${SITE}/${CONFIG}/${BROKER_USER}", "a", "/d/case/anonymous/a"),
        ("directory /d/${SOURCE}; source mine", "a", "/d/mine/a"),
        ("directory /d/${SOURCE}; sourceFromExchange; exchange xs_you_2", "a", "/d/you/a"),
        ("directory ${PBD}/x; post_baseDir /www", "a", "/www/x/a"),
    ],
)  # fmt: skip
def test_masks_keep_sr3s_meaning(home, lines, path, expected):
    assert place(home, lines.split("; "), relPath=path) == expected


def test_dates_come_from_the_local_clock(home):
    now = datetime.fromtimestamp(NOW).astimezone()
    assert place(home, ["directory /d/${YYYYMMDD}/${%H-%M}"]) == f"/d/{now:%Y%m%d/%H-%M}/a.txt"


@pytest.mark.parametrize(
    ("lines", "expected"),
    [  # it is 22:13 on 14 November in UTC, and 07:13 on the next day here
        ("directory /d/${YYYYMMDD-1d}/${JJJ-23h}", "20231113/317"),
        ("directory /d/${YYYYMMDD-1D}/${RDD}", "20231114/14"),
        ("directory /d/${%o-1d%Y%m%d}/${%o+1h30m%H%M}/${%o2h%H}/${%-2h%H}", "20231114/0843/09/05"),
        ("varTimeOffset -8h; directory /d/${DD}/${%H}/${%o-1h%H}", "14/23/06"),
    ],
)
def test_clock_offsets_carry_over(home, monkeypatch, stack, lines, expected):
    stack.callback(time.tzset)
    stack.enter_context(monkeypatch.context()).setenv("TZ", "JST-9")
    time.tzset()
    assert place(home, lines.split("; ")) == f"/d/{expected}/a.txt"


def test_the_environment_is_read_when_pump_starts(home, monkeypatch):
    monkeypatch.setenv("ARCHIVE", "/archive")
    assert place(home, ["directory ${ARCHIVE}/in"]) == "/archive/in/a.txt"
    assert '"${ARCHIVE}/in"' in home.text


@pytest.mark.parametrize("line", ["", "directory .", "directory /"])
def test_files_never_land_among_the_settings_or_at_the_root(home, line):
    assert place(home, [line, "mirror", "accept .*"]) == f"{home.path}/data/obs/a.txt"
    assert 'below "data"' in home.notes

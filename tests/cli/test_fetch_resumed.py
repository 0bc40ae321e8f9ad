"""A resumed answer that does not add up to the file never lands."""

import random

import pytest

from tests.cli.test_fetch import fetch, files, here  # noqa: F401
from tests.faults.origin import Origin

FIRST, OTHER = (random.Random(size).randbytes(size) for size in (600_000, 700_000))
TIME = "Sun, 09 Sep 2001 01:46:40 GMT"


def rest(content, start):
    return f"bytes {start}-{len(content) - 1}/{len(content)}"


def another_size(request, start):
    request.answer(OTHER[start:], 206, Last_Modified=TIME, Content_Range=rest(OTHER, start))


def ends_early(request, start):
    head = f"HTTP/1.1 206 OK\r\nLast-Modified: {TIME}\r\nContent-Range: {rest(FIRST, start)}\r\n"
    request.wfile.write(f"{head}Connection: close\r\n\r\n".encode() + FIRST[start : start + 1000])
    request.close_connection = True


def range_as_200(request, start):
    request.answer(FIRST[start:], Last_Modified=TIME, Content_Range=rest(FIRST, start))


@pytest.mark.parametrize(
    ("resumed", "whole"),
    [(another_size, OTHER), (ends_early, FIRST), (range_as_200, FIRST)],
    ids=["another size", "ends early", "range as 200"],
)
def test_a_resumed_file_is_one_whole_version(tmp_path, here, resumed, whole):  # noqa: F811
    def fault(request, content):
        if origin.asked["a.bin"] == 1:
            request.answer(FIRST[:400_000], length=len(FIRST), Last_Modified=TIME)
            request.close_connection = True
        elif asked := request.headers["Range"]:
            resumed(request, int(asked.removeprefix("bytes=").partition("-")[0]))
        else:
            request.answer(whole, Last_Modified=TIME)

    with Origin(tmp_path) as origin:
        origin.faults["a.bin"] = fault
        assert fetch(origin.url + "a.bin") == "1 file fetched.\n"
    landed = files(here)["a.bin"]
    assert (len(landed), landed == whole) == (len(whole), True)

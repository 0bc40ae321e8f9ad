"""Reading what a job that is still running has printed. It blocks."""

import contextlib
import os
from typing import BinaryIO

from pump.config.settings import Settings
from pump.workflow.launcher import output_file

AT_ONCE = 256 * 1024


def open_output(settings: Settings, job: int) -> BinaryIO | None:
    """None if it has printed nothing, has ended, or belongs to a pump on another host."""
    for instance in range(settings.instances + 1):
        with contextlib.suppress(FileNotFoundError):
            return output_file(settings.state_of(instance), job).open("rb")
    return None


def read_lines(settings: Settings, job: int, offset: int) -> tuple[bytes, int]:
    """The whole lines after an offset, or the last of them if they are many, and the offset after them."""
    if not (file := open_output(settings, job)):
        return b"", offset
    with file:
        size = os.fstat(file.fileno()).st_size
        start = file.seek(max(offset if offset <= size else 0, size - AT_ONCE, 0))
        data = file.read(AT_ONCE)
    lines = data[: max(data.rfind(b"\n"), data.rfind(b"\r")) + 1]
    left_out = f"[{start - offset:,} earlier bytes are left out]\n".encode() if start > offset else b""
    return left_out + lines, start + len(lines)

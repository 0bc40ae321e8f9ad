"""GRIB files and their indexes.

    gfs = wgrib2_file(nginx.directory / "f000", ["TMP:surface", ("UGRD:10 m", "VGRD:10 m"), "APCP:surface"])
    gfs["TMP:surface"]                      # that field's message
    ecmwf_file(nginx.directory / "6h.grib2", ["2t", "t:850"])["t:850"]

The messages are valid GRIB 2. ecCodes finds each one's number in its file, from 0, as its `level`.
"""

import json
import os
import random
import struct
import subprocess

from tests.servers.base import program

OLD = 1_700_000_000  # a file from this very second has no version yet


def _section(number, body):
    return struct.pack(">IB", len(body) + 5, number) + body


def message(level=0, points=1000, *, fields=1, seed=0):
    """A row of one-byte values. With several `fields`, they are sub-messages."""
    grid = struct.pack(">BIBBH", 0, points, 0, 0, 0) + bytes([6]) + bytes(15)
    grid += struct.pack(">IIIIiiBiiIIB", points, 1, 0, 2**32 - 1, 0, 0, 48, 0, points - 1, 1, 1, 0)
    body = _section(1, struct.pack(">HHBBBHBBBBBBB", 7, 0, 2, 1, 1, 2026, 3, 1, 0, 0, 0, 0, 1))
    body += _section(3, grid)
    for field in range(fields):
        product = struct.pack(">HHBBBBBHBBI", 0, 0, 0, field, 2, 0, 96, 0, 0, 1, 0)
        body += _section(4, product + struct.pack(">BBIBBI", 103, 0, level, 255, 0, 0))
        body += _section(5, struct.pack(">IHfhhBB", points, 0, 0, 0, 0, 8, 0)) + _section(6, b"\xff")
        body += _section(7, random.Random(f"{seed} {level} {field}").randbytes(points))
    return b"GRIB\0\0\0\2" + struct.pack(">Q", len(body) + 20) + body + b"7777"


def _write(file, content, index_file, lines):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content)
    os.utime(file, (OLD, OLD))
    index_file.write_text("".join(f"{line}\n" for line in lines))


def wgrib2_file(file, fields, *, points=1000, seed=0):
    """Write a file and its `.idx`, and return each field's message. A tuple of fields shares one."""
    content, lines, messages = bytearray(), [], {}
    for level, names in enumerate(fields):
        names = (names,) if isinstance(names, str) else names
        whole = message(level, points + level + seed, fields=len(names), seed=seed)
        for sub, name in enumerate(names, start=1):
            number = f"{level + 1}.{sub}" if len(names) > 1 else level + 1
            lines.append(f"{number}:{len(content)}:d=2026030100:{name}:anl:")
            messages[name] = whole
        content += whole
    _write(file, content, file.with_name(f"{file.name}.idx"), lines)
    return messages


def ecmwf_file(file, fields, *, points=1000, seed=0, step=0):
    """The same with ECMWF's `.index`. A field is "2t", or with a pressure level "t:850"."""
    content, lines, messages = bytearray(), [], {}
    for number, name in enumerate(fields):
        messages[name] = message(number, points + number + seed, seed=seed)
        lines.append(ecmwf_line(name, len(content), len(messages[name]), step))
        content += messages[name]
    _write(file, content, file.with_suffix(".index"), lines)
    return messages


def ecmwf_line(field, offset, length, step=0):
    param, _, level = field.partition(":")
    keys = {"domain": "g", "date": "20260301", "time": "0000", "expver": "0001", "class": "od", "type": "fc"}
    keys |= {"stream": "oper", "step": str(step), **({"levelist": level} if level else {})}
    keys |= {"levtype": "pl" if level else "sfc", "param": param, "_offset": offset, "_length": length}
    return json.dumps(keys)


def levels(file):
    """What ecCodes reads in a file: the level of each field, once it has decoded its values."""
    command = [program("grib_get"), "-p", "level,average", file]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    return [int(line.split()[0]) for line in lines]

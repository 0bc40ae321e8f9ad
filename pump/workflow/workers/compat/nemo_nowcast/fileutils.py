"""The file helpers of `nemo_nowcast.fileutils`."""

import contextlib
import fnmatch
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

_BITS = {"r": 4, "w": 2, "x": 1}


@dataclass
class FilePerms:
    """A file's mode as letters, such as `FilePerms(user="rw", group="r")`. `int()` gives the number."""

    user: str = ""
    group: str = ""
    other: str = ""

    def __setattr__(self, name: str, letters: str) -> None:
        if set(letters) - _BITS.keys():
            raise ValueError(f'{name}: "{letters}" may hold only r, w and x')
        super().__setattr__(name, "".join(letter for letter in _BITS if letter in letters))

    def __int__(self) -> int:
        parts = ((self.user, 6), (self.group, 3), (self.other, 0))
        return sum(_BITS[letter] << shift for letters, shift in parts for letter in letters)

    @classmethod
    def from_int(cls, mode: int) -> "FilePerms":
        return cls(*("".join(c for c, bit in _BITS.items() if mode >> shift & bit) for shift in (6, 3, 0)))

    @classmethod
    def from_path(cls, path: str | os.PathLike[str]) -> "FilePerms":
        return cls.from_int(os.stat(path).st_mode)


def mkdir_p(path: str | os.PathLike[str]) -> None:
    os.makedirs(path, exist_ok=True)


@contextlib.contextmanager
def atomic_save(
    dest_path: str | os.PathLike[str],
    *,
    overwrite: bool = True,
    file_perms: int | None = None,
    text_mode: bool = False,
    part_file: str | None = None,
    overwrite_part: bool = False,
    rm_part_on_exc: bool = True,
    buffering: int = -1,
) -> Iterator[IO[Any]]:
    """Open a file that gets its name only if the block ends well."""
    final = Path(dest_path)
    part = final.parent / (part_file or f"{final.name}.part")
    if overwrite_part:
        part.unlink(missing_ok=True)
    with part.open("x+" if text_mode else "x+b", buffering) as stream:
        try:
            if file_perms is not None:
                part.chmod(int(file_perms))
            elif final.exists():
                shutil.copymode(final, part)
            yield stream
            stream.flush()
            (os.replace if overwrite else os.link)(part, final)
        except BaseException:
            if rm_part_on_exc:
                part.unlink()
            raise
    part.unlink(missing_ok=True)


AtomicSaver = atomic_save


def iter_find_files(
    directory: str, patterns: str | Sequence[str], ignored: str | Sequence[str] | None = None
) -> Iterator[str]:
    """The files below a directory whose names fit one of the shell patterns, and none that is ignored."""

    def fits(name: str, globs: str | Sequence[str]) -> bool:
        return any(fnmatch.fnmatchcase(name, glob) for glob in ([globs] if isinstance(globs, str) else globs))

    for parent, _, names in os.walk(directory):
        yield from (
            os.path.join(parent, n) for n in names if fits(n, patterns) and not fits(n, ignored or ())
        )


def copytree(
    src: str,
    dst: str,
    symlinks: bool = False,
    ignore: Callable[[str, list[str]], Iterable[str]] | None = None,
) -> None:
    """Copy a tree into a directory that may exist."""
    shutil.copytree(src, dst, symlinks, ignore, dirs_exist_ok=True)


copy_tree = copytree

"""Whether a flow's masks can give different files the same local path."""

from collections.abc import Sequence
from itertools import permutations

from pump.config.mask import Mask


def why_shared(masks: Sequence[Mask], *, nested: bool = True) -> str:
    """Say how two files could land at one path, and what to do about it. Empty if they cannot.

    The masks are those that accept. `nested` says whether the files come from more than one directory.
    Files whose paths are the same after `strip` count as one file.
    """
    for mask in masks:
        fields = mask.filename.fields if mask.filename else {"name"}
        if mask.unpack:
            return '"unpack" lands a and a.gz at one path: unpack in a second flow'
        if "name" not in fields and not {"stem", "suffix"} <= fields:
            return 'two may get one "filename": put {name} in it'
        if nested and not mask.mirror:
            return "mirror = false may land two at one path: do without it, or set recursive = false"
    namings = {(str(mask.directory), str(mask.filename), mask.flatten) for mask in masks}
    directories = {directory for directory, _, _ in namings}
    if len(namings) > len(directories):
        return "masks name files differently in one directory: give each its own"
    if nested and any(_may_hold(outer, inner) for outer, inner in permutations(directories, 2)):
        return "one mask's directory lies in another's: put them side by side"
    return ""


def _may_hold(outer: str, inner: str) -> bool:
    """Whether one directory's template can give a directory above another's."""
    above, below = outer.rstrip("/").split("/"), inner.rstrip("/").split("/")
    return len(above) < len(below) and all(
        one == other or "{" in one + other for one, other in zip(above, below, strict=False)
    )

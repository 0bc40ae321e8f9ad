"""The checks of a flow with `delete_at_origin`: each file that it deletes must have a whole copy."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pump.config.mask import Mask
from pump.config.sources import PollSettings, WatchSettings

if TYPE_CHECKING:
    from pump.config.flow import Flow

_DELETES = ("file", "sftp", "ftp", "ftps", "s3")


def check_move(flow: Flow) -> None:
    """Raise ValueError if the flow deletes at its origin, and could lose a file by that."""
    if flow.delete_at_origin and (cause := _objection(flow)):
        raise ValueError(f'"delete_at_origin" {cause}')


def _objection(flow: Flow) -> str:
    place = flow.source[0] if len(flow.source) == 1 else None
    if not isinstance(place, WatchSettings | PollSettings):
        return "needs one source, a watched or polled directory: give each such directory a flow of its own"
    if place.url.scheme not in _DELETES:
        return f"cannot delete over {place.url.scheme}://"
    if not flow.send and (flow.discard or not flow.download):
        return "would leave no copy: add a [[flow.send]], or download the files and do not discard them"
    if flow.verify == "none":
        return 'cannot tell that a copy is whole with verify = "none"'
    if not all(publish.base_url for publish in flow.publish):
        return "deletes the files that a publish without base_url announces: give it the copy's URL"
    nested = place.recursive or (isinstance(place, PollSettings) and bool(place.dated))
    masks = [mask for mask in flow.masks if mask.accept and flow.download]
    causes = (_mask_objection(mask, nested=nested) for mask in masks)
    return next(filter(None, causes), "") or _naming_objection(masks)


def _naming_objection(masks: list[Mask]) -> str:
    namings = {(str(mask.directory), str(mask.filename), mask.flatten) for mask in masks}
    if len(namings) > len({directory for directory, _, _ in namings}):
        return "could lose a file, since masks name files differently in one directory: give each its own"
    return ""


def _mask_objection(mask: Mask, *, nested: bool) -> str:
    if mask.select:
        return 'would leave no whole copy, since "select" keeps only a part of each file'
    if mask.unpack:
        return 'could lose a file, since "unpack" lands a and a.gz at one path: unpack in a second flow'
    fields = mask.filename.fields if mask.filename else {"name"}
    if "name" not in fields and not {"stem", "suffix"} <= fields:
        return 'could lose a file, since two may get one "filename": put {name} in it'
    if nested and (mask.strip or not mask.mirror):
        return (
            "could lose a file, since two from different directories may land at one path: "
            'set recursive = false, or do without "strip" and mirror = false'
        )
    return ""

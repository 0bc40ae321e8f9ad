"""The checks of a flow with `delete_at_origin`: each file that it deletes must have a whole copy."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pump.config.shared_paths import why_shared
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
    if any(mask.select for mask in masks):
        return 'would leave no whole copy, since "select" keeps only a part of each file'
    if nested and any(mask.strip for mask in masks):
        return 'could lose a file, since "strip" may land two at one path: set recursive = false'
    cause = why_shared(masks, nested=nested)
    return cause and f"could lose a file, since {cause}"

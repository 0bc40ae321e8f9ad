"""Which files and directories of a polled place the masks want. No I/O."""

import re

from pump.announcement import Announcement
from pump.config.flow import Flow
from pump.config.mask import Mask
from pump.errors import PermanentError
from pump.routing.masks import Masks

# With any of these, a match in a directory's URL need not be one in a longer URL.
_LOOKS_AHEAD = re.compile(r"\$|\\[ZzbB]|\(\?[=!>(]|[*+?}]\+")


class ListingFilter:
    """Applies a flow's masks to the paths of a listing, before anything is asked about them."""

    def __init__(self, flow: Flow, base_url: str) -> None:
        self._masks = Masks(flow)
        self._base_url = base_url
        self._takes_all = not flow.mask and bool(flow.masks[-1].accept)
        self._sure: list[Mask] = []
        for mask in flow.masks:
            if mask.accept:  # it might take any file, and so the masks after it are sure of nothing
                break
            conditional = mask.topic or mask.query or mask.bbox or mask.properties
            if not (conditional or _LOOKS_AHEAD.search(mask.pattern.pattern)):
                self._sure.append(mask)

    def wants(self, path: str) -> bool:
        if self._takes_all:
            return True
        try:
            return bool(self._masks.choose(Announcement(base_url=self._base_url, rel_path=path)).mask.accept)
        except PermanentError:  # intake reports a pattern that takes too long
            return False

    def may_want_below(self, directory: str) -> bool:
        """Whether some file below a directory, whose path ends with a slash, might be accepted."""
        url = f"{self._base_url.removesuffix('/')}/{directory}"
        return not any(mask.pattern.search_or_skip(url) for mask in self._sure)

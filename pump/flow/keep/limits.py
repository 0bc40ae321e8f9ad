"""How long a flow's files stay. The journal has only each one's mask, so an edit of `keep` applies to all."""

import os
from typing import Self

import msgspec

from pump.config.flow import Flow
from pump.config.mask import Mask
from pump.routing.versions import digest

NO_MASK = b""


def mask_keys(flow: Flow) -> list[tuple[Mask, bytes]]:
    """Each mask that accepts, with a key: one half for what it matches, and one for the masks before it."""
    masks = [mask for mask in flow.masks if mask.accept]
    own = list(map(_matches, masks))
    return [(mask, own[i] + digest(*sorted(each.hex() for each in own[:i]))) for i, mask in enumerate(masks)]


def _matches(mask: Mask) -> bytes:
    patterns = [each and each.pattern for each in (mask.accept, mask.topic)]
    named = mask.query if isinstance(mask.query, dict) else {"": mask.query} if mask.query else {}
    tables = [
        sorted((name, each.pattern) for name, each in table.items()) for table in (named, mask.properties)
    ]
    return digest(msgspec.json.encode([patterns, tables, mask.bbox]).decode())


class Limits(msgspec.Struct, frozen=True):
    """The `keep` and `keep_size` of one flow."""

    flow: str
    periods: list[tuple[bytes, float | None]]  # for each mask that accepts; None for good
    size: int | None
    roots: list[str]

    @classmethod
    def of(cls, flow: Flow) -> Self:
        periods = [(key, mask.keep) for mask, key in mask_keys(flow)]
        return cls(flow.name, periods, flow.keep_size, sorted(map(str, flow.roots)))

    def period(self, mask: bytes) -> float | None:
        """How long the files of a mask stay. After an edit, as long as by any mask that may now take them."""
        periods: list[float | None] = []
        for key, keep in self.periods:
            if key == mask:
                return keep
            periods.append(keep)
            if key[: len(key) // 2] == mask[: len(key) // 2]:  # only the masks before it have changed
                break
        return max(filter(None, periods), default=None) if all(periods) else None

    def cover(self, path: str) -> bool:
        """Whether a file is in the flow's directories. An edit, or a copy of the state, can end that."""
        return any(path.startswith(os.path.join(root, "")) for root in self.roots)

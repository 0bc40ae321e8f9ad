"""How long a flow's files stay. The journal has only each one's mask, so an edit of `keep` applies to all."""

from typing import Self

import msgspec

from pump.config.flow import Flow
from pump.config.mask import Mask
from pump.routing.versions import digest

NO_MASK = b""


def mask_key(mask: Mask) -> bytes:
    """Stands for what a mask matches, wherever it is in the list."""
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
        periods = [(mask_key(mask), mask.keep) for mask in flow.masks if mask.accept]
        return cls(flow.name, periods, flow.keep_size, sorted(map(str, flow.roots)))

    def period(self, mask: bytes) -> float | None:
        """How long the files of a mask stay. If it has been edited or removed, as long as any other's."""
        periods = [keep for key, keep in self.periods if key == mask] or [keep for _, keep in self.periods]
        return max(filter(None, periods), default=None) if all(periods) else None

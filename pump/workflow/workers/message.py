"""A message as a NEMO_Nowcast system's own code sees it."""

from dataclasses import asdict, dataclass
from typing import Any


@dataclass
class Message:
    """What a worker has told the manager."""

    source: str
    type: str
    payload: Any = None

    def serialize(self) -> str:
        import yaml

        return yaml.dump(asdict(self))

    @classmethod
    def deserialize(cls, message: str) -> "Message":
        import yaml

        return cls(**yaml.safe_load(message))

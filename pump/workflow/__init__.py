"""Tasks, sets and workers."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pump.workflow.engine import Workflow, preflight

__all__ = ["Workflow", "preflight"]


def __getattr__(name: str) -> object:
    """Each worker and plugin imports this package, and should not wait for the engine."""
    if name in __all__:
        return getattr(importlib.import_module(f"{__name__}.engine"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

"""An asyncio data pump: from announcements on a broker to verified files, tasks and onward announcements."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pump.announcement import Announcement, Checksum, Operation
    from pump.brokers.memory import MemoryBroker
    from pump.config.flow import Flow
    from pump.config.settings import Settings
    from pump.errors import PumpError, Reject, SettingsError
    from pump.events import Event, Kind
    from pump.flow.hooks import batched
    from pump.flow.processes import in_processes
    from pump.item import Item
    from pump.service.pump import Pump
    from pump.workflow.worker import NowcastWorker, WorkerError

__all__ = [
    "Announcement",
    "Checksum",
    "Event",
    "Flow",
    "Item",
    "Kind",
    "MemoryBroker",
    "NowcastWorker",
    "Operation",
    "Pump",
    "PumpError",
    "Reject",
    "Settings",
    "SettingsError",
    "WorkerError",
    "batched",
    "in_processes",
]

# Each name is imported when it is first used: a worker or a short command should not wait for all of pump.
_MODULES = {
    "announcement": ("Announcement", "Checksum", "Operation"),
    "brokers.memory": ("MemoryBroker",),
    "config.flow": ("Flow",),
    "config.settings": ("Settings",),
    "errors": ("PumpError", "Reject", "SettingsError"),
    "events": ("Event", "Kind"),
    "flow.hooks": ("batched",),
    "item": ("Item",),
    "service.pump": ("Pump",),
    "workflow.worker": ("NowcastWorker", "WorkerError"),
    "flow.processes": ("in_processes",),
}


def __getattr__(name: str) -> object:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"pump.{module}"), name)
    raise AttributeError(f"module 'pump' has no attribute {name!r}")

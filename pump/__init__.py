"""An asyncio data pump: from announcements on a broker to verified files, tasks and onward announcements."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pump.announcement import Announcement, Checksum, Message, Operation
    from pump.brokers.memory import MemoryBroker
    from pump.config.flow import Flow
    from pump.config.mask import Mask
    from pump.config.remote import Remote
    from pump.config.settings import Settings
    from pump.errors import PermanentError, PumpError, Reject, SettingsError, TransientError
    from pump.events import Event, Events, Kind
    from pump.hooks.item import Item
    from pump.hooks.process_pool import in_processes
    from pump.hooks.protocol import Hook, batched
    from pump.journal.workflow.job_admin import JobView
    from pump.monitor.status import FlowStatus, OpenSet, Peer, Process, State, Status
    from pump.service.pump import Pump
    from pump.workflow.workers.worker import ManagerReply, NowcastWorker, WorkerError

__all__ = [
    "Announcement",
    "Checksum",
    "Event",
    "Events",
    "Flow",
    "FlowStatus",
    "Hook",
    "Item",
    "JobView",
    "Kind",
    "ManagerReply",
    "Mask",
    "MemoryBroker",
    "Message",
    "NowcastWorker",
    "OpenSet",
    "Operation",
    "Peer",
    "PermanentError",
    "Process",
    "Pump",
    "PumpError",
    "Reject",
    "Remote",
    "Settings",
    "SettingsError",
    "State",
    "Status",
    "TransientError",
    "WorkerError",
    "batched",
    "in_processes",
]

# Each name is imported when it is first used: a worker or a short command should not wait for all of pump.
_MODULES = {
    "announcement": ("Announcement", "Checksum", "Message", "Operation"),
    "brokers.memory": ("MemoryBroker",),
    "config.flow": ("Flow",),
    "config.mask": ("Mask",),
    "config.remote": ("Remote",),
    "config.settings": ("Settings",),
    "errors": ("PermanentError", "PumpError", "Reject", "SettingsError", "TransientError"),
    "events": ("Event", "Events", "Kind"),
    "hooks.item": ("Item",),
    "hooks.process_pool": ("in_processes",),
    "hooks.protocol": ("Hook", "batched"),
    "journal.workflow.job_admin": ("JobView",),
    "monitor.status": ("FlowStatus", "OpenSet", "Peer", "Process", "State", "Status"),
    "service.pump": ("Pump",),
    "workflow.workers.worker": ("ManagerReply", "NowcastWorker", "WorkerError"),
}

if not TYPE_CHECKING:  # or a type checker would take any name for valid

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(importlib.import_module(f"pump.{module}"), name)
        raise AttributeError(f"module 'pump' has no attribute {name!r}")

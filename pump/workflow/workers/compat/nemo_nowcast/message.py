"""The names of `nemo_nowcast.message`."""

from pump.workflow.workers.message import Message

__all__ = ["Message"]

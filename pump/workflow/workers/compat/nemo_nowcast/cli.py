"""The names of `nemo_nowcast.cli`."""

from pump.workflow.workers.command_line import CommandLineInterface

__all__ = ["CommandLineInterface"]

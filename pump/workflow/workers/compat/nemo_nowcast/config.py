"""The names of `nemo_nowcast.config`."""

from pump.workflow.workers.config import Config

__all__ = ["Config"]

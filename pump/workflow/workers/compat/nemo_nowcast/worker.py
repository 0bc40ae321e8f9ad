"""The names of `nemo_nowcast.worker`."""

from pump.workflow.workers.web import get_web_data
from pump.workflow.workers.worker import NextWorker, NowcastWorker, WorkerError

__all__ = ["NextWorker", "NowcastWorker", "WorkerError", "get_web_data"]

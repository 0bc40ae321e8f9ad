"""NEMO_Nowcast's public names, with pump's implementation. Only the jobs that pump starts can import this."""

from .cli import CommandLineInterface
from .config import Config
from .message import Message
from .worker import NextWorker, NowcastWorker, WorkerError, get_web_data

__all__ = [
    "CommandLineInterface",
    "Config",
    "Message",
    "NextWorker",
    "NowcastWorker",
    "WorkerError",
    "get_web_data",
]

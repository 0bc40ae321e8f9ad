"""What follows the example workers."""

from .message import Message
from .worker import NextWorker


def after_sleep(msg: Message, config: object, checklist: object) -> list[NextWorker]:
    return [NextWorker("nemo_nowcast.workers.awaken")] if msg.type == "success" else []


def after_awaken(msg: Message, config: object, checklist: object) -> list[NextWorker]:
    return []

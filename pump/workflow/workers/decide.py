"""The program that asks a NEMO_Nowcast system's `after_*` function what follows one message."""

import importlib
import traceback
from typing import Any

from pump.errors import explain
from pump.workflow.workers import channel
from pump.workflow.workers.config import Config
from pump.workflow.workers.message import Message


def decide(question: dict[str, Any]) -> dict[str, Any]:
    config = Config()
    config.load(question["config"])
    message = Message(question["source"], question["type"], question["payload"])
    module = importlib.import_module(config["message registry"]["next workers module"])
    workers = getattr(module, f"after_{message.source}")(message, config, question["checklist"])
    race: set[str] = set()
    if len(workers) > 1 and isinstance(workers[-1], set):
        workers, race = workers
    for worker in workers:
        print(f"next: {worker}")
    if race:
        print(f"what follows these waits for all of them: {', '.join(sorted(race))}")
    return {"launches": [worker.as_table() for worker in workers], "race": sorted(race)}


def main() -> None:
    pump = channel.WorkerChannel.inherited()
    assert pump
    question = pump.ask(channel.HELLO)
    try:
        pump.ask(channel.END, outcome="success", payload=decide(question))
    except Exception as error:
        traceback.print_exc()
        pump.ask(channel.END, outcome="failure", error=f"after_{question['source']}: {explain(error)}")
    pump.close()


if __name__ == "__main__":
    main()

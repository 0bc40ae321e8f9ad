"""The workers that come with NEMO_Nowcast."""

from collections.abc import Callable
from typing import Any

from pump.workflow.workers.worker import NowcastWorker


def make(name: str, description: str | None) -> NowcastWorker:
    worker = NowcastWorker(name, description, package=__name__)
    worker.init_cli()
    return worker


def run(worker: NowcastWorker, work: Callable[..., Any]) -> None:
    worker.run(work, lambda _: "success", lambda _: "failure")

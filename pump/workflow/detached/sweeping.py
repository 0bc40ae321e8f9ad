"""Ending the detached processes that are no longer wanted, and deleting their files."""

import asyncio
import logging
import socket
import time
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from pump.config.endpoint import Endpoint
from pump.errors import PumpError, UnavailableError, explain
from pump.journal.database import Transaction
from pump.journal.workflow import detached
from pump.journal.workflow.detached import Detached
from pump.retry import keep_trying
from pump.workflow.detached.links import open_link
from pump.workflow.graph import TaskGraph
from pump.workflow.launcher import output_file

logger = logging.getLogger("pump")

INTERVAL = 1.0
LONGEST_DELAY = 300.0
DISCARD_TIMEOUT = 60.0


def host_of(record: Detached) -> Endpoint | None:
    """The name keeps its letter case, which counts in ~/.ssh/config."""
    if not record.host:
        return None
    url = Endpoint.parse(record.host)
    at = record.host.lower().rindex(url.host)
    return Endpoint("ssh", record.host[at : at + len(url.host)], url.port, user=url.user)


def place_of(record: Detached) -> str:
    return record.host or record.machine


def is_reachable(record: Detached) -> bool:
    """A local job of a shared journal may be on another machine."""
    return bool(record.host) or record.machine == socket.gethostname() or Path(record.directory).exists()


def review(transaction: Transaction) -> list[tuple[Detached, bool]]:
    """Each process, and whether it is wanted. One that is not stays so, even if its job is opened again."""
    found = [(record, detached.is_wanted(transaction, record)) for record in detached.every(transaction)]
    for record, wanted in found:
        if not (wanted or record.over):
            detached.put(transaction, replace(record, over=True))
    return found


async def discard(chain: TaskGraph, record: Detached) -> None:
    """End a process and delete its files. Raise UnavailableError if it may still be running."""
    try:
        if not is_reachable(record):
            raise UnavailableError("only the pump of that machine can end it")
        async with (
            asyncio.timeout(DISCARD_TIMEOUT),
            open_link(host_of(record), record.python, chain.settings.remote) as link,
        ):
            link.send({"directory": record.directory, "discard": True})
            await link.receive()
    except (UnavailableError, OSError) as error:
        if time.time() < record.deadline:
            raise UnavailableError(explain(error)) from None
        logger.warning("%s is left on %s: %s", record.directory, place_of(record), explain(error))

    def forget(transaction: Transaction) -> None:
        detached.forget(transaction, record.directory)
        if not any(other.job == record.job for other in detached.every(transaction)):
            output_file(chain.settings.state, record.job).unlink(missing_ok=True)

    await chain.commit(forget)


async def _unwanted(chain: TaskGraph) -> list[Detached]:
    if not await chain.database.run(detached.every):
        return []
    return [record for record, wanted in await chain.commit(review) if not wanted]


async def sweep(chain: TaskGraph) -> None:
    """End the processes whose jobs were cancelled or dropped. Raise PumpError if one cannot be reached."""
    left = []
    for record in await _unwanted(chain):
        try:
            await discard(chain, record)
        except UnavailableError as error:
            left += [] if record.exited else [f"job {record.job} on {place_of(record)} ({error})"]
    if left:
        raise PumpError(f"not ended yet, and a running pump keeps trying: {'; '.join(left)}")


async def keep_sweeping(chain: Callable[[], TaskGraph]) -> None:
    """Discard each process that is no longer wanted, however long its host is away."""

    async def insist(record: Detached) -> None:
        def complain(error: PumpError, _delay: float) -> None:
            logger.warning("cannot end job %d on %s yet: %s", record.job, place_of(record), error)

        await keep_trying(
            lambda: discard(chain(), record), on=UnavailableError, longest=LONGEST_DELAY, on_failure=complain
        )
        busy.remove(record.directory)

    busy: set[str] = set()
    async with asyncio.TaskGroup() as group:
        while True:
            for record in await _unwanted(chain()):
                if record.directory not in busy:
                    busy.add(record.directory)
                    group.create_task(insist(record), name=f"discard job {record.job}")
            await asyncio.sleep(INTERVAL if chain().active else 10 * INTERVAL)

"""What pump knows of each detached process, from before its start until its files are deleted."""

import msgspec

from pump.journal import kv
from pump.journal.database import Transaction
from pump.journal.decoding import Undecodable, decode

NAMESPACE = "detached"


class Detached(msgspec.Struct, frozen=True, kw_only=True):
    """One attempt at a job that runs without pump."""

    directory: str  # on its host; no other attempt has the same
    job: int
    work: bytes  # the job's identity
    host: str  # a URL, or empty for `machine`
    machine: str  # the host of the pump that has started it
    python: str
    deadline: float  # by then its time limit has ended it
    started: bool = False  # its host has said so
    event: int = 0  # the last one that has been dealt with
    printed: int = 0
    answer: tuple[int, bytes] | None = None  # the last, with its event
    exited: bool = False
    over: bool = False  # nobody waits for it, so it is to be ended and deleted


def every(transaction: Transaction) -> list[Detached]:
    found = (decode(Detached, value) for value in kv.get_all(transaction, NAMESPACE).values())
    return [each for each in found if not isinstance(each, Undecodable)]


def find(transaction: Transaction, directory: str) -> Detached | None:
    value = kv.get(transaction, NAMESPACE, directory)
    found = None if value is None else decode(Detached, value)
    return found if isinstance(found, Detached) else None


def take_damaged(transaction: Transaction, name: str) -> list[str]:
    """Erase the damaged records whose directory's name begins like this, and return the directories."""
    damaged = [
        directory
        for directory, value in kv.get_all(transaction, NAMESPACE).items()
        if directory.rpartition("/")[2].startswith(name) and isinstance(decode(Detached, value), Undecodable)
    ]
    kv.put(transaction, NAMESPACE, dict.fromkeys(damaged))
    return damaged


def put(transaction: Transaction, record: Detached) -> None:
    kv.put(transaction, NAMESPACE, {record.directory: msgspec.msgpack.encode(record)})


def change(transaction: Transaction, directory: str, **fields: object) -> None:
    if record := find(transaction, directory):
        put(transaction, msgspec.structs.replace(record, **fields))


def forget(transaction: Transaction, directory: str) -> None:
    kv.put(transaction, NAMESPACE, {directory: None})


def is_wanted(transaction: Transaction, record: Detached) -> bool:
    """Whether its job still waits for it."""
    sql = "SELECT 1 FROM jobs WHERE id = ? AND state = 'open'"
    return not record.over and bool(transaction.execute(sql, (record.job,)))


def works_on(transaction: Transaction, item: int) -> bool:
    """Whether an item's job has a process whose ending is yet to be recorded."""
    rows = transaction.execute("SELECT id FROM jobs WHERE item = ? AND state = 'open'", (item,))
    waiting = {job for (job,) in rows}
    return bool(waiting) and any(each.job in waiting and not each.over for each in every(transaction))

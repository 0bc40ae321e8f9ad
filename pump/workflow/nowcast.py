"""What follows a message in a NEMO_Nowcast system. Each function is part of one transaction.

A message makes a job of the task `next_workers`, with the checklist as it is then. That job calls the
system's `after_*` function, and the commit of its ending makes the jobs of the workers that were named.
"""

import re
import shlex
import time
from collections.abc import Sequence
from typing import Any

import msgspec

from pump.config.nowcast import DECIDER, LOCALHOST
from pump.config.settings import Settings
from pump.config.tasks import ENDED, Task
from pump.config.triggers import Key
from pump.config.types import suggest
from pump.events import Event, Kind
from pump.journal import kv
from pump.journal.database import Transaction
from pump.journal.decoding import decode
from pump.journal.ids import new_ids
from pump.journal.workflow import checklist, jobs
from pump.journal.workflow.jobs import Job, JobResult, JobSpec
from pump.journal.workflow.outcomes import Outcome
from pump.workflow.graph import TaskGraph

_LAUNCH, _QUESTION = "nowcast launch", "nowcast question"  # fields of a job
_RACES = ("nowcast", "races")


class Launch(msgspec.Struct, frozen=True):
    """A worker that the system's code, or a person, has asked for."""

    module: str
    args: list[str] = []
    host: str = LOCALHOST

    def __str__(self) -> str:
        return shlex.join([self.module, *self.args]) + ("" if self.host == LOCALHOST else f" on {self.host}")


class AfterResult(msgspec.Struct, frozen=True):
    """What an `after_*` function has returned."""

    launches: list[Launch]
    race: list[str]


class _Race(msgspec.Struct):
    """The workers of a race-condition set that have yet to report, and what is held until they have."""

    waiting: list[str]
    held: list[Launch] = []


def launch_of(job: Job) -> Launch | None:
    text = job.order.fields.get(_LAUNCH)
    return msgspec.json.decode(text, type=Launch) if text else None


def question_of(job: Job) -> dict[str, Any] | None:
    """The message and the checklist that a job of `next_workers` is about."""
    text = job.order.fields.get(_QUESTION)
    return msgspec.json.decode(text) if text else None


def name_of(settings: Settings, task: Task) -> str | None:
    """The registry's name for a task's worker, if it is one of the system's."""
    return settings.system.name_of(task.worker) if settings.system else None


def refusal(settings: Settings, launch: Launch) -> str | None:
    """Why a worker cannot be launched, if it cannot."""
    if not settings.system:
        return f'cannot launch {launch}: the settings have no "nowcast"'
    if not settings.system.name_of(launch.module):
        hint = suggest(launch.module.rpartition(".")[2], settings.system.workers)
        return f"cannot launch {launch}: it is not in the message registry{hint}"
    if not all(part.isidentifier() for part in launch.module.split(".")):
        return f"cannot launch {launch}: that is not the name of a module"
    return None


def start(transaction: Transaction, chain: TaskGraph, launch: Launch, parent: Job | None) -> int:
    """Make a worker's job, and return the root of its chain: 0 if its task is not active."""
    name = launch.module.rpartition(".")[2]
    if name not in chain.active:
        return 0
    shown = {"args": shlex.join(launch.args), "host": "" if launch.host == LOCALHOST else launch.host}
    order = JobSpec(
        key=_date_in(launch.args) or _key(parent),
        each={field: value for field, value in shown.items() if value},
        fields={_LAUNCH: msgspec.json.encode(launch).decode()},
    )
    chain.expect(transaction, name, order.key)
    return _add(transaction, name, order, parent)


def hear(
    transaction: Transaction, chain: TaskGraph, task: Task, job: Job, message: str, payload: Any
) -> None:
    """Have a worker's message decided on. Its payload is in the checklist already."""
    system, name = chain.settings.system, name_of(chain.settings, task)
    if not (system and name) or job.order.alone or message not in system.workers[name]:
        return
    if task.name != name:  # the tasks that follow the worker do so whatever has started it
        chain.announce(transaction, Outcome(name, message, _key(job), run=job.run), job.root)
    question = {"source": name, "type": message, "payload": payload, "checklist": checklist.read(transaction)}
    order = JobSpec(
        key=_key(job),
        each={"after": f"{name}:{message}", "job": str(job.id)},
        fields={_QUESTION: msgspec.json.encode(question).decode()},
    )
    _add(transaction, DECIDER, order, job)


def hear_ending(transaction: Transaction, chain: TaskGraph, task: Task, job: Job, result: JobResult) -> None:
    """The same for the last attempt's ending. A worker that was killed counts as having said "crash"."""
    hear(transaction, chain, task, job, result.message or result.outcome, result.payload)
    if (name := name_of(chain.settings, task)) and name != task.name and not job.order.alone:
        for outcome in (result.outcome, ENDED):
            chain.announce(transaction, Outcome(name, outcome, _key(job), run=job.run), job.root)


def carry_out(transaction: Transaction, chain: TaskGraph, job: Job, decision: AfterResult) -> list[Event]:
    """Launch or hold the workers of a decision. Return the alarms, whose notices are filed."""
    stored = decode(list[_Race], kv.get(transaction, *_RACES) or msgspec.msgpack.encode([]))
    races = stored if isinstance(stored, list) else []
    trouble = [] if races is stored else [f"the race-condition sets are lost: {stored}"]
    launches, dropped = _after_races(races, (question_of(job) or {})["source"], decision)
    kv.put(transaction, _RACES[0], {_RACES[1]: msgspec.msgpack.encode(races)})
    trouble += [
        f"{', '.join(race.waiting)} did not report before a new race-condition set, "
        f"so these were not launched: {'; '.join(map(str, race.held))}"
        for race in dropped
        if race.held
    ]
    for launch in launches:
        if cause := refusal(chain.settings, launch):
            trouble.append(cause)
        else:
            start(transaction, chain, launch, job)
    alarms = [job.event(Kind.ALARM, detail) for detail in trouble]
    for alarm in alarms:
        chain.notices.add(transaction, alarm)
    return alarms


def _after_races(races: list[_Race], source: str, decision: AfterResult) -> tuple[list[Launch], list[_Race]]:
    """Update the open sets. Return what may start now, and the sets that the decision's own replaces."""
    dropped = [race for race in races if set(race.waiting) & set(decision.race) - {source}]
    races[:] = [race for race in races if race not in dropped]
    launches = decision.launches
    if race := next((race for race in races if source in race.waiting), None):
        race.waiting.remove(source)
        race.held += launches
        launches = [] if race.waiting else race.held
    races[:] = [race for race in (*races, _Race(list(decision.race))) if race.waiting]
    return launches, dropped


def _add(transaction: Transaction, task: str, order: JobSpec, parent: Job | None) -> int:
    [run] = new_ids(transaction, 1)
    root = parent.root if parent else run
    jobs.add(transaction, task, [order], time.time(), run=run, root=root)
    return root


def _date_in(args: Sequence[str]) -> Key:
    found = re.search(r"--run-date[ =](\d{4})-(\d\d)-(\d\d)\b", " ".join(args))
    return {"date": "".join(found.groups())} if found else {}


def _key(parent: Job | None) -> Key:
    return {"date": (parent and parent.order.key.get("date")) or time.strftime("%Y%m%d")}

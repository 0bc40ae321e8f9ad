"""Which local files are still needed, so that neither `keep` nor the `cleanup` plugin deletes them."""

import functools
import os
from collections.abc import Callable, Collection, Iterable, Iterator
from urllib.parse import unquote, urlsplit

from pump.background import in_thread
from pump.config.sets import FileSet
from pump.config.settings import Settings
from pump.config.tasks import Task
from pump.config.triggers import Key, agree, describe
from pump.item import WorkItem
from pump.journal.database import Database, Transaction
from pump.journal.workflow import jobs, joins, sets
from pump.journal.workflow.jobs import Job

Resolver = Callable[[str], str]
# A file's path, and the path at which it landed. The two are the same unless a task has renamed it.
Names = tuple[str, str]


def resolver() -> Resolver:
    """A function that resolves the links in a file's directory, each directory once. It blocks."""
    directory = functools.cache(os.path.realpath)
    return lambda path: os.path.join(directory(os.path.dirname(path)), os.path.basename(path))


async def needed(
    database: Database, settings: Settings, files: Collection[Names], *, own_item: int = 0
) -> dict[str, str]:
    """For each of these paths that is still needed, return what needs it.

    A file passes from an item to a set to a job, so it is looked for in that order.
    """
    if not files:
        return {}
    real = resolver()
    users: dict[str, str] = {}
    asked = await in_thread(lambda: {real(path) for path, _ in files})
    async for some in sets.unfinished(database, None):
        items = [item for item, _ in some if item.id != own_item]
        users |= await in_thread(_used_by_items, items, asked, real)
    workflow = await database.read(functools.partial(_Workflow, settings, real))

    def look() -> dict[str, str]:
        found = ((path, users.get(real(path)) or workflow.user_of(path, landed)) for path, landed in files)
        return {path: user for path, user in found if user}

    return await in_thread(look)


def _used_by_items(items: Iterable[WorkItem], asked: set[str], real: Resolver) -> dict[str, str]:
    used = ((real(path), item.id) for item in items for path in _paths_of(item) if path)
    return {path: f"item {number}" for path, number in used if path in asked}


def _paths_of(item: WorkItem) -> Iterator[str]:
    yield from (item.location, item.landed_path, item.old_location, item.source_path, item.moved_from)
    if item.url.startswith("file:") and "\0" not in (path := unquote(urlsplit(item.url).path)):
        yield path


class _Workflow:
    """The open sets, the waiting joins and the jobs that may yet run, as one transaction saw them."""

    def __init__(self, settings: Settings, real: Resolver, transaction: Transaction) -> None:
        self._settings = settings
        self._real = real
        self._keys: dict[str, list[tuple[Key, str]]] = {
            name: [
                (each.key, f'the set "{name}"')
                for each in sets.incomplete(transaction, name)
                if each.state == "open"
            ]
            for name in settings.sets
        }
        self._jobs: list[tuple[Job, Task | None]] = []
        # Those of items are left out, since their items have the same files.
        for job in jobs.select(transaction, "state IN ('open', 'held', 'dead') AND item = 0"):
            task = settings.tasks.get(job.task)
            if not (task and task.cleans_up):
                self._jobs.append((job, task))
        for name, keys in self._keys.items():
            following = set(settings.downstream(name))
            # Even a job for one file counts for the whole key, since what follows it may read them all.
            by_key = {describe(job.order.key): job for job, _ in self._jobs if job.task in following}
            keys += [(job.order.key, f"job {job.id}") for job in by_key.values()]
            for task in settings.task:
                if task.name in following and task.active and not task.cleans_up:
                    waiting = joins.waiting(transaction, settings, task, {name, *following})
                    keys += [(key, f'a coming run of "{task.name}"') for key in waiting]

    @functools.cached_property
    def _files(self) -> dict[str, str]:
        return {self._real(path): f"job {job.id}" for job, _ in self._jobs for path in job.order.files}

    @functools.cached_property
    def _scans(self) -> list[tuple[str, Job, Task]]:
        scans = ((job, task) for job, task in self._jobs if task and job.order.scan)
        return [(_prefix(job.order.base_path), job, task) for job, task in scans]

    @functools.cached_property
    def _sets(self) -> list[tuple[str, FileSet]]:
        specs = (self._settings.sets[name] for name, keys in self._keys.items() if keys)
        return [
            (_prefix(str(root)), spec) for spec in specs for root in self._settings.find_flow(spec.flow).roots
        ]

    def user_of(self, path: str, landed: str) -> str:
        """The job or set that needs a file, or "". This blocks."""
        path, landed = self._real(path), self._real(landed)
        if path in self._files:
            return self._files[path]
        for base, job, task in self._scans:
            found = path.startswith(base) and task.match and task.match.search_or_skip(path[len(base) :])
            if found and agree(job.order.key, found.groupdict("")):
                return f"job {job.id}"
        for root, spec in self._sets:
            members = (spec.identify(name[len(root) :]) for name in (landed, path) if name.startswith(root))
            for key, _ in filter(None, members):
                for wanted, user in self._keys[spec.name]:
                    if agree(wanted, key):
                        return user
        return ""


def _prefix(directory: str) -> str:
    return os.path.join(os.path.realpath(directory), "")

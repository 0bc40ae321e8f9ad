"""What can be done from the console. Each action calls the command that the command line calls."""

from datetime import date
from typing import Self

import msgspec
from msgspec.structs import replace

from pump.config.quantities import format_count
from pump.config.triggers import Key, describe
from pump.errors import PumpError, SettingsError
from pump.journal.items.admin import Id, Selection, Text
from pump.service.commands import console, history, retries, runs, steering
from pump.service.console.visit import Visit, key_of
from pump.service.stand_in.backfill import Backfill


class ActionResult(msgspec.Struct, omit_defaults=True):
    """What an action has done, or would do."""

    count: int
    text: str
    arguments: "Action | None" = None  # of a preview: what to send, so that no more than `count` are touched


class Action(msgspec.Struct, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """The arguments of an action."""

    async def preview(self, visit: Visit) -> ActionResult:
        """Say what `run` would do, and change nothing."""
        raise SettingsError("This action has no preview.")

    async def run(self, visit: Visit) -> ActionResult:
        raise NotImplementedError


def _require_at_most(count: int, confirmed: int | None) -> None:
    if confirmed is not None and count > confirmed:
        raise PumpError(f"{count:,} match by now, and not {confirmed:,}. Nothing was changed.")


class _OnItems(Action, kw_only=True):
    """An action on the items, and the jobs without an item, that a selection matches."""

    selection: Selection
    at_most: Id | None = None

    async def _counted(self, visit: Visit) -> tuple[int, Self]:
        count, last = await visit.ask(retries.count_items, selection=self.selection)
        return count, replace(self, selection=replace(self.selection, up_to=last), at_most=count)

    async def _check(self, visit: Visit) -> None:
        if self.at_most is not None:
            _require_at_most((await self._counted(visit))[0], self.at_most)

    @property
    def _noun(self) -> str:
        return " ".join(filter(None, (self.selection.state, "job" if self.selection.task else "item")))


class Retry(_OnItems, kw_only=True):
    """`pump retry now`."""

    async def preview(self, visit: Visit) -> ActionResult:
        count, exact = await self._counted(visit)
        return ActionResult(
            count, f"Try {format_count(count, self._noun)} again now?", replace(exact, at_most=None)
        )

    async def run(self, visit: Visit) -> ActionResult:
        await self._check(visit)
        count = await visit.ask(retries.revive_items, selection=self.selection)
        return ActionResult(count, f"{format_count(count, self._noun)} made due.")


class Drop(_OnItems, kw_only=True):
    """`pump retry drop`. As there, only dead items are meant unless ids or a state say otherwise."""

    def __post_init__(self) -> None:
        if not (self.selection.ids or self.selection.state):
            self.selection = replace(self.selection, state="dead")

    async def preview(self, visit: Visit) -> ActionResult:
        count, exact = await self._counted(visit)
        return ActionResult(count, f"Drop {format_count(count, self._noun)}? This cannot be undone.", exact)

    async def run(self, visit: Visit) -> ActionResult:
        await self._check(visit)
        count = await visit.ask(retries.drop_items, selection=self.selection)
        return ActionResult(count, f"{format_count(count, self._noun)} dropped.")


class Replay(Action, kw_only=True):
    """`pump replay`, of one item or of the files that have a text in their name."""

    text: Text = ""
    item: Id = 0
    flow: Text | None = None
    at_most: Id = 1

    async def preview(self, visit: Visit) -> ActionResult:
        count = await visit.ask(history.count_replays, text=self.text, flow=self.flow, item=self.item)
        question = f"Take {format_count(count, 'delivered file')} through the hooks, tasks and outputs again?"
        return ActionResult(count, question, replace(self, at_most=count))

    async def run(self, visit: Visit) -> ActionResult:
        _require_at_most((await self.preview(visit)).count, self.at_most)
        files = await visit.ask(
            history.replay_files, text=self.text, flow=self.flow, item=self.item, several=True
        )
        return ActionResult(len(files), f"{format_count(len(files), 'file')} queued for replay.")


class Pause(Action, kw_only=True):
    """`pump pause`, or with a task `pump task pause`."""

    flow: Text | None = None
    origin: Text | None = None
    task: Text | None = None

    async def run(self, visit: Visit) -> ActionResult:
        paused = not isinstance(self, Resume)
        if self.task:
            tasks = await visit.ask(runs.pause_tasks, names=[self.task], paused=paused)
            changed = [f"task {name}" for name in tasks]
        else:
            changed = await visit.ask(steering.set_paused, flow=self.flow, origin=self.origin, paused=paused)
        if not changed:
            return ActionResult(0, "That was paused already." if paused else "That was not paused.")
        return ActionResult(len(changed), f"{'Paused' if paused else 'Resumed'} {', '.join(changed)}.")


class Resume(Pause, kw_only=True):
    """`pump resume`, or with a task `pump task resume`."""


class _OnRun(Action, kw_only=True):
    """An action on a task or set, for a key."""

    name: Text
    key: Key = {}

    def __str__(self) -> str:
        return f"{self.name} for {describe(self.key)}" if self.key else self.name


class Skip(_OnRun, kw_only=True):
    """`pump task skip`."""

    async def preview(self, visit: Visit) -> ActionResult:
        return ActionResult(1, f"Count {self} as done, and start what follows it?", self)

    async def run(self, visit: Visit) -> ActionResult:
        await visit.ask(runs.skip_task, name=self.name, key=self.key)
        return ActionResult(1, f"Skipped {self}.")


class Rerun(_OnRun, kw_only=True):
    """`pump task rerun`."""

    async def preview(self, visit: Visit) -> ActionResult:
        settings = visit.group.settings
        touched = [settings.find_step(self.name).name, *settings.downstream(self.name)]
        follow = f", and then up to {format_count(len(touched) - 1, 'task')}: {', '.join(touched[1:])}"
        return ActionResult(len(touched), f"Run {self} again{follow if touched[1:] else ''}?", self)

    async def run(self, visit: Visit) -> ActionResult:
        await visit.ask(runs.rerun_task, name=self.name, key=self.key)
        return ActionResult(1, f"Started {self} again.")


class Cancel(_OnRun, kw_only=True):
    """`pump task cancel`."""

    async def preview(self, visit: Visit) -> ActionResult:
        if self.name not in visit.group.settings.tasks:
            return ActionResult(1, f"Close the set {self}, so that nothing waits for it?", self)
        count = await visit.ask(console.count_unfinished_jobs, task=self.name, key=self.key)
        return ActionResult(count, f"Cancel {format_count(count, 'job')} of {self}?", self)

    async def run(self, visit: Visit) -> ActionResult:
        return ActionResult(
            await visit.ask(runs.cancel_task, name=self.name, key=self.key), f"Cancelled {self}."
        )


class StartBackfill(Action, kw_only=True):
    """The action that starts a backfill. It goes on after the answer."""

    name: Text
    first: date = msgspec.field(name="from")
    last: date = msgspec.field(name="until")
    key: Key | str = {}  # as text: "run=00,12 river=fraser"
    again: bool = False

    def _plan(self, visit: Visit) -> Backfill:
        key = key_of(self.key.split()) if isinstance(self.key, str) else self.key
        return Backfill(visit.group.settings, self.name, self.first, self.last, key, self.again)

    async def preview(self, visit: Visit) -> ActionResult:
        count = self._plan(visit).count
        return ActionResult(
            count, f"Make up for {format_count(count, 'run')} of {self.name}, in order?", self
        )

    async def run(self, visit: Visit) -> ActionResult:
        plan, user = self._plan(visit), visit.require_login().user
        visit.backfills.start(plan, visit.ask, self.name, f"{self.first} to {self.last}", user)
        return ActionResult(plan.count, f"The backfill of {self.name} has begun.")


class StopBackfill(Action, kw_only=True):
    """Ctrl-C at `pump backfill`."""

    name: Text

    async def run(self, visit: Visit) -> ActionResult:
        if not visit.backfills.stop(self.name):
            raise PumpError(f'No backfill of "{self.name}" is under way.')
        await visit.ask(console.backfill_stopped, name=self.name)
        return ActionResult(1, "Stopped. What was begun goes on.")


ACTIONS: dict[str, type[Action]] = {
    "retry": Retry,
    "drop": Drop,
    "replay": Replay,
    "pause": Pause,
    "resume": Resume,
    "skip": Skip,
    "rerun": Rerun,
    "cancel": Cancel,
    "backfill": StartBackfill,
    "stop-backfill": StopBackfill,
}

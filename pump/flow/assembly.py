"""The steps of a flow, in their order, from its settings."""

import os
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial

from pump.background import in_thread, running
from pump.config.flow import Flow
from pump.flow import tree
from pump.flow.context import Context
from pump.flow.hooks import Hook, steps_of
from pump.flow.outage import Outage
from pump.flow.outlet import Outlet
from pump.flow.publish import Output
from pump.flow.send import destinations
from pump.item import FileUse, Item, Stage, Step
from pump.journal.published import Published
from pump.mounts import Mounts


@dataclass(frozen=True, slots=True)
class Additions:
    """What others put into a flow."""

    hooks: Sequence[Hook] = ()  # started already
    tasks: Sequence[Stage] = ()
    handoff: Step | None = None


@dataclass(frozen=True, slots=True)
class Assembly:
    after_accept: list[Step]
    after_landing: list[Stage]
    outages: dict[str, Outage]  # by the outlet's name


async def assemble(
    flow: Flow,
    context: Context,
    additions: Additions,
    stack: AsyncExitStack,
    mounts: Mounts,
    hurry: Callable[[], Awaitable[None]],
) -> Assembly:
    """`hurry` is called when an outlet is back. The steps work until the stack is closed."""
    outages: dict[str, Outage] = {}
    seen = Counter[str]()

    async def hooks(stage: str) -> list[Step]:
        return await steps_of(additions.hooks, stage, stack, timeout=flow.hook_timeout, batch=flow.batch)

    async def side_by_side(outlets: Sequence[Outlet], uses: Sequence[FileUse]) -> Stage:
        steps = []
        for outlet, use in zip(outlets, uses, strict=True):
            stack.push_async_callback(outlet.close)
            seen[outlet.name] += 1
            name = outlet.name + (f" {seen[outlet.name]}" if seen[outlet.name] > 1 else "")
            outages[name] = Outage(outlet.probe, hurry, context.events, flow.name, name)
            await stack.enter_async_context(running(outages[name].watch(), name))
            if isinstance(outlet, Output):  # its probe is free, since it stays connected
                await stack.enter_async_context(running(outages[name].look_out(), name))
            steps.append(Step(name, outages[name].guard(outlet.deliver), files_only=False, file=use))
        return tuple(steps)

    published = Published(context.journal.database, flow.remember)
    after_landing: list[Stage] = [
        *((step,) for step in await hooks("after_work")),
        *additions.tasks,
        await side_by_side(destinations(flow, context, mounts), [FileUse.READS] * len(flow.send)),
        await side_by_side(
            [Output(publish, flow, context.remotes, published) for publish in flow.publish],
            [FileUse.READS if publish.base_url else FileUse.NONE for publish in flow.publish],
        ),
        *((step,) for step in await hooks("after_post")),
        (additions.handoff,) if additions.handoff else (),
        (Step("discard", partial(_discard, mounts), lasting=True, file=FileUse.NONE),)
        if flow.discard
        else (),
    ]
    return Assembly(await hooks("after_accept"), after_landing, outages)


async def _discard(mounts: Mounts, item: Item) -> None:
    def discard() -> None:
        mounts.check(os.path.dirname(item.location))
        if tree.confine(item.root, os.path.dirname(item.location)):
            tree.remove(item.location)

    await in_thread(discard)

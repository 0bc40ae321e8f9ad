"""The steps of a flow, in their order, from its settings."""

from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass

from pump.background import running
from pump.config.flow import Flow
from pump.flow.breaker import CircuitBreaker
from pump.flow.context import Context
from pump.flow.steps.delete_at_origin import delete_step
from pump.flow.steps.destinations import open_destination
from pump.flow.steps.discard import Discard
from pump.flow.steps.output import Output
from pump.flow.steps.publish import PublishOutput
from pump.fs.mounts import Mounts
from pump.hooks.runner import HookRunner, steps_of
from pump.item import Step, StepGroup
from pump.journal.outputs.published import Published


@dataclass(frozen=True, slots=True)
class ExtraSteps:
    """The steps that come from outside the flow's own settings table."""

    hooks: Sequence[HookRunner] = ()  # started already
    tasks: Sequence[StepGroup] = ()
    file_iterator: Step | None = None


@dataclass(frozen=True, slots=True)
class FlowSteps:
    """All of a flow's steps, and the circuit breakers of its outputs."""

    after_accept: list[Step]
    after_landing: list[StepGroup]
    breakers: dict[str, CircuitBreaker]  # by the name of the output's step


async def build_steps(
    flow: Flow,
    context: Context,
    extra_steps: ExtraSteps,
    stack: AsyncExitStack,
    mounts: Mounts,
    retry_now: Callable[[], Awaitable[None]],
) -> FlowSteps:
    """Make the steps, which work until the stack is closed. `retry_now` is called when an output is back."""
    breakers: dict[str, CircuitBreaker] = {}
    seen = Counter[str]()

    async def hooks(method: str) -> list[Step]:
        return await steps_of(extra_steps.hooks, method, stack, timeout=flow.hook_timeout, batch=flow.batch)

    async def step_of(output: Output) -> Step:
        stack.push_async_callback(output.close)
        seen[output.name] += 1
        name = output.name + (f" {seen[output.name]}" if seen[output.name] > 1 else "")
        breaker = breakers[name] = CircuitBreaker(output.probe, retry_now, context.events, flow.name, name)
        await stack.enter_async_context(running(breaker.run(), name))
        if isinstance(output, PublishOutput):  # its probe is free, since it stays connected
            await stack.enter_async_context(running(breaker.probe_while_busy(), name))
        return Step(name, breaker.protect(output.deliver), files_only=False, file=output.file_use)

    async def discard() -> Step:
        discarding = Discard(mounts)
        stack.push_async_callback(discarding.close)
        await stack.enter_async_context(running(discarding.run(), "discard"))
        return discarding.step

    published = Published(context.journal.database, flow.remember)
    after_landing: list[StepGroup] = [
        *((step,) for step in await hooks("after_work")),
        *extra_steps.tasks,
        tuple([await step_of(open_destination(send, flow, context, mounts)) for send in flow.send]),
        tuple(
            [
                await step_of(PublishOutput(each, flow, context.remotes, published, context.clients.logins))
                for each in flow.publish
            ]
        ),
        *((step,) for step in await hooks("after_post")),
        (extra_steps.file_iterator,) if extra_steps.file_iterator else (),
        (await discard(),) if flow.discard else (),
        (delete_step(flow, context.clients),) if flow.delete_at_origin else (),
    ]
    return FlowSteps(await hooks("after_accept"), after_landing, breakers)

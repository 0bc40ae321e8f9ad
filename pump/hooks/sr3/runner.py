"""Calling an sr3 callback, and reading an item's fate from the worklist that it leaves."""

import contextlib
import logging
import os
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pump.background import in_thread
from pump.errors import PermanentError, Reject, TransientError
from pump.hooks.runner import HookRunner
from pump.hooks.sr3.content import READER, ContentReader
from pump.hooks.sr3.message import CALL, DOWNLOADED, Translation
from pump.hooks.sr3.options import Sr3Options
from pump.hooks.sr3.working_directory import detach_working_directory
from pump.item import LAND, WorkItem

logger = logging.getLogger("pump")

Messages = list[Mapping[str, Any]]


@dataclass
class Worklist:
    """The lists between which a callback moves messages."""

    incoming: Messages = field(default_factory=list)
    ok: Messages = field(default_factory=list)
    rejected: Messages = field(default_factory=list)
    failed: Messages = field(default_factory=list)
    directories_ok: list[str] = field(default_factory=list)


class CallbackRunner(HookRunner):
    """One sr3 callback, which gets one message in each call.

    Many callbacks give up on a batch at its first failure, and leave the rest where it looks done.
    """

    def __init__(
        self, callback: type, usual: Mapping[str, Any], given: Mapping[str, Any], reader: ContentReader
    ) -> None:
        super().__init__(callback)
        self._usual = usual
        self._given = given
        self._reader = reader
        self._publishes = usual["post_broker"] is not None

    def _make(self, hook: type) -> object:
        Path(self._usual["cfg_run_dir"]).mkdir(parents=True, exist_ok=True)
        READER.set(self._reader)
        self._can_chdir = detach_working_directory()
        if not self._can_chdir and self.method("after_work"):
            logger.warning(
                "%s: %s: its working directory cannot be new_dir here, so it must open files by whole paths",
                *(self._usual["config"], self.name),
            )
        self._sr3_options = Sr3Options(self._usual, self._given)
        return hook(self._sr3_options)

    def method(self, method_name: str) -> Callable[..., Any] | None:
        method = getattr(self._hook, method_name, None)
        return method if callable(method) and (self._publishes or method_name != "after_post") else None

    async def call(self, method_name: str, timeout: float, *arguments: Any) -> None:
        if method_name == "on_stop":
            await super().call("please_stop", timeout)
        if method_name == "on_housekeeping" and (report := self.method("metricsReport")):
            logger.info("%s: %s: %s", self._usual["config"], self.name, await self._call(report, timeout))
        await super().call(method_name, timeout, *arguments)

    async def call_with_item(self, method_name: str, timeout: float, item: WorkItem) -> None:
        translation, worklist = Translation(item, method_name, self._sr3_options), Worklist()
        accepting = method_name == "after_accept"
        given = weakref.ref(message := translation.message())
        (worklist.incoming if accepting else worklist.ok).append(message)
        del message  # so that `given` tells whether the callback holds it
        directory = os.path.dirname(item.location) if item.landed and self._can_chdir else ""
        await self._call(_call_in, timeout, directory, self.method(method_name), worklist)

        def own(messages: Messages) -> Messages:
            """Those of earlier calls are left out: their items are retried."""
            found = (each for each in messages if each.get(CALL) == translation.fields[CALL])
            return list({id(each): each for each in found}.values())

        onward = own([*worklist.ok, *(worklist.incoming if accepting else ())])
        if len(onward) > 1 or not all(CALL in each for each in (*worklist.incoming, *worklist.ok)):
            raise PermanentError("the callback has added a message of its own, which pump cannot take")
        if failed := own([*worklist.failed, *(() if accepting else worklist.incoming)]):
            if item.landed:  # the file may really have been moved
                translation.take_place(failed[0])
            raise TransientError(f"the callback has put it in worklist.failed{_report(failed[0])}")
        if not onward:
            if rejected := own(worklist.rejected):
                raise Reject(f"the callback has put it in worklist.rejected{_report(rejected[0])}")
            if accepting and given() is not None:
                raise TransientError("the callback is holding it back")
            raise Reject("the callback has taken it off the worklist")
        translation.take_changes(onward[0], publishes=self._publishes)
        if accepting and item.location and not own(worklist.incoming):
            await _count_as_landed(item)


def _call_in(directory: str, method: Callable[[Worklist], object], worklist: Worklist) -> object:
    """Call an entry point with this as its working directory, if there is one."""
    with contextlib.chdir(directory) if os.path.isdir(directory) else contextlib.nullcontext():
        return method(worklist)


async def _count_as_landed(item: WorkItem) -> None:
    """A message that `after_accept` moves to `ok` needs no download: the callback has seen to the file."""
    if not await in_thread(os.path.lexists, item.location):
        raise Reject(f"the callback has put it in worklist.ok, and there is no file at {item.location}")
    item.landed_path = item.location
    item.done.add(LAND)


def _report(message: Mapping[str, Any]) -> str:
    match message.get("report"):
        case {"code": code, "message": text} if code != DOWNLOADED:
            return f": {code} {text}".rstrip()
    return ""

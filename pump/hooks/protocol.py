"""The type of a hook, and the decorator for methods that take many items."""

from collections.abc import Awaitable, Callable
from typing import Any, Protocol

from pump.hooks.item import Item

ITEM_METHODS = ("after_accept", "after_work", "after_post")
METHODS = ("on_start", *ITEM_METHODS, "on_housekeeping", "on_stop")


class Hook(Protocol):
    """What a hook can do. Inherit from it, and give only the methods that you need, plain or `async`.

    Any object with one of these methods works as a hook. Inheriting lets a type checker check them.
    """

    def on_start(self) -> Awaitable[None] | None:
        """Get ready, before the flow starts."""
        return None

    def after_accept(self, item: Item) -> Awaitable[None] | None:
        """Look at an item before its download, and perhaps set its `path`."""
        return None

    def after_work(self, item: Item) -> Awaitable[None] | None:
        """Use a file that is verified and in place."""
        return None

    def after_post(self, item: Item) -> Awaitable[None] | None:
        """Use a file after its tasks, sends and republishing."""
        return None

    def on_housekeeping(self) -> Awaitable[None] | None:
        """Do something at every `housekeeping` interval."""
        return None

    def on_stop(self) -> Awaitable[None] | None:
        """Clear up, after the flow has stopped."""
        return None


def batched(method: Callable[..., Any]) -> Callable[..., Any]:
    """Have a hook's method take a list of the items that are ready, at most the flow's `batch`.

    If it raises, it is called again with each item alone, so that only those at fault are retried.
    """
    method.pump_batched = True  # type: ignore[attr-defined]
    return method


def method_of(hook: object, name: str) -> Callable[..., Any] | None:
    """Return a hook's method, unless it has none or has only inherited the one that does nothing."""
    method = getattr(hook, name, None)
    return (
        method
        if callable(method) and getattr(method, "__func__", method) is not getattr(Hook, name)
        else None
    )

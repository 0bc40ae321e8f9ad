"""The adapters that pump can use, found by entry points. The built-in ones are in pump's own pyproject.toml.

Settings are checked against these descriptions, so the module that holds one should be quick to import: let
its `open` import the library that it needs.
"""

from __future__ import annotations

import functools
import importlib.util
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from pump.errors import SettingsError, explain, missing_extra

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint, EntryPoints

    from pump.brokers.base import Broker
    from pump.config.endpoint import Endpoint
    from pump.config.outputs import Send
    from pump.config.remote import Remote
    from pump.config.sources import SourceSettings
    from pump.flow.steps.destinations import Destination
    from pump.sources.base import Source, SourceContext
    from pump.transfer import Client, Clients


@dataclass(frozen=True, kw_only=True)
class AdapterType:
    """What the four kinds of adapter have in common."""

    modules: tuple[str, ...] = ()  # libraries that it needs, and that may not be installed
    extra: str = ""  # the extra of pump that brings them
    remote: type[Remote] | None = None  # a subclass with more keys, each with a default, for its [[remote]]

    def require(self, purpose: str) -> None:
        """Raise SettingsError if a library that it needs is missing."""
        for module in self.modules:
            if importlib.util.find_spec(module) is None:
                raise (
                    missing_extra(self.extra, purpose)
                    if self.extra
                    else SettingsError(f'{purpose} needs the module "{module}": install it')
                )


@dataclass(frozen=True, kw_only=True)
class TransferType(AdapterType):
    """A URL scheme that files are fetched from. `open` gets the server's URL, its remote, and all clients."""

    open: Callable[[Endpoint, Any, Clients], Client]


@dataclass(frozen=True, kw_only=True)
class BrokerType(AdapterType):
    """A URL scheme of brokers. `open` gets the [[flow.source]] or [[flow.publish]], and the URL's remote."""

    open: Callable[[Any, Any], Broker]


@dataclass(frozen=True, kw_only=True)
class SourceType(AdapterType):
    """A kind of [[flow.source]]. Its entry point is named after the key that only this kind has."""

    settings: type[SourceSettings]
    open: Callable[[Any, SourceContext], Source]


@dataclass(frozen=True, kw_only=True)
class DestinationType(AdapterType):
    """A URL scheme of [[flow.send]]. `open` gets that table and the URL's remote.

    Without `open`, files are uploaded by the client of the same scheme's TransferType.
    """

    settings: type[Send] | None = None  # a subclass with more keys
    open: Callable[[Any, Any], Destination] | None = None


A = TypeVar("A", bound=AdapterType)


class Registry(Generic[A]):
    """The adapters of one group of entry points, by name. None can replace one of pump's own."""

    def __init__(self, group: str, kind: type[A]) -> None:
        self._group = group
        self._kind = kind
        self._loaded: dict[str, A] = {}

    @functools.cached_property
    def built_in(self) -> dict[str, EntryPoint]:
        return {entry.name: entry for entry in _own_entry_points().select(group=self._group)}

    @functools.cached_property
    def _all(self) -> dict[str, EntryPoint]:
        """Reading every package's metadata takes a while, so that is done only for a name that pump lacks."""
        from importlib.metadata import entry_points

        return {entry.name: entry for entry in entry_points(group=self._group)} | self.built_in

    def __contains__(self, name: object) -> bool:
        return name in self.built_in or name in self._all

    def names(self) -> list[str]:
        return sorted(self._all)

    def get(self, name: str) -> A:
        """Load the adapter of this name, which must be there. Raise SettingsError if it is broken."""
        if name not in self._loaded:
            entry = self.built_in.get(name) or self._all[name]
            place = f'the entry point "{name} = {entry.value}" in {self._group}'
            try:
                adapter = entry.load()
            except Exception as error:
                raise SettingsError(f"{place} cannot be loaded: {explain(error)}") from error
            if not isinstance(adapter, self._kind):
                raise SettingsError(f"{place} must be a pump.extension.{self._kind.__name__}")
            self._loaded[name] = adapter
        return self._loaded[name]


@functools.cache
def _own_entry_points() -> EntryPoints:
    from importlib.metadata import distribution  # a slow import, which `pump status` has no use for

    entries = distribution("pump-flow").entry_points
    if not entries.select(group="pump.transfers"):
        raise SettingsError("pump's installed metadata is older than its code: install it again with pip")
    return entries


TRANSFERS = Registry("pump.transfers", TransferType)
BROKERS = Registry("pump.brokers", BrokerType)
SOURCES = Registry("pump.sources", SourceType)
DESTINATIONS = Registry("pump.destinations", DestinationType)


def of_scheme(scheme: str) -> AdapterType | None:
    """Find the adapter whose [[remote]] a URL of this scheme has."""
    groups = (TRANSFERS, BROKERS, DESTINATIONS)
    found = next((group for group in groups if scheme in group.built_in), None)
    found = found or next((group for group in groups if scheme in group), None)
    return found.get(scheme) if found else None

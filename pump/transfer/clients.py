"""The clients and throttles that all flows share."""

import asyncio
import collections
import dataclasses
import weakref
from collections.abc import Hashable
from typing import TYPE_CHECKING

from pump import registry
from pump.config.endpoint import Endpoint
from pump.config.remote import Remotes
from pump.errors import PermanentError, SettingsError
from pump.transfer.base import Client
from pump.transfer.descriptors import Slots, transfer_limit
from pump.transfer.throttle import Throttle

if TYPE_CHECKING:
    from pump.transfer.http.pool import Pools

REMEMBERED = 1000


class Clients:
    """Hands out one client and one throttle for each server and remote, with no I/O.

    A feed may name ever new hosts, so only the latest are kept here. An older one lives as long as it is
    in use or has a connection open, and idle connections close by themselves.
    """

    def __init__(self, remotes: Remotes) -> None:
        self.remotes = remotes
        self._clients = weakref.WeakValueDictionary[Hashable, Client]()
        self._throttles = weakref.WeakValueDictionary[Hashable, Throttle]()
        self._latest = collections.deque[Client | Throttle](maxlen=REMEMBERED)
        self._pools: Pools | None = None
        self._slots = Slots(transfer_limit())

    def get(self, endpoint: Endpoint) -> Client:
        """Raise PermanentError if the scheme is unknown or its library is missing."""
        key = (self._key(endpoint), endpoint.user, endpoint.password)
        client = self._clients.get(key)
        if client is None:
            client = self._clients[key] = self._make(endpoint)
            self._latest.append(client)
        return client

    def throttle(self, endpoint: Endpoint) -> Throttle:
        key = self._key(endpoint)
        if endpoint.scheme == "file" and not self.remotes.declared(endpoint):
            key = key, endpoint.path.rpartition("/")[0]  # so that a hung mount holds no other's slots
        throttle = self._throttles.get(key)
        if throttle is None:
            throttle = self._throttles[key] = Throttle(self.remotes.find(endpoint), self._slots)
            self._latest.append(throttle)
        return throttle

    @property
    def http_pools(self) -> "Pools":
        """The HTTP connections, which all clients that need any share."""
        from pump.transfer.http.pool import Pools

        self._pools = self._pools or Pools()
        return self._pools

    def close_idle(self) -> None:
        """Give up the descriptors of the HTTP connections that are not in use."""
        if self._pools:
            self._pools.close_idle()

    async def close(self) -> None:
        await asyncio.gather(*(client.close() for client in self._clients.values()))
        if self._pools:
            await self._pools.close()

    def _key(self, endpoint: Endpoint) -> Hashable:
        return endpoint.scheme, endpoint.host, endpoint.port, id(self.remotes.declared(endpoint))

    def _make(self, endpoint: Endpoint) -> Client:
        if endpoint.scheme not in registry.TRANSFERS:
            raise PermanentError(f'cannot fetch "{endpoint.scheme}:" URLs')
        try:
            adapter = registry.TRANSFERS.get(endpoint.scheme)
            adapter.require(f"{endpoint.scheme}://")
        except SettingsError as error:
            raise PermanentError(str(error)) from None
        return adapter.open(
            dataclasses.replace(endpoint, path="", query=""), self.remotes.find(endpoint), self
        )

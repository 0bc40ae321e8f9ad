"""The clients and throttles that all flows share."""

import asyncio
import collections
import dataclasses
import math
import time
import weakref
from collections.abc import Hashable
from typing import TYPE_CHECKING

from pump import registry
from pump.config.endpoint import Endpoint
from pump.config.remote import Remote, Remotes
from pump.connections.logins import LoginLimiter, MemoryStore, RefusalStore
from pump.errors import PermanentError, SettingsError
from pump.transfer.base import Client
from pump.transfer.descriptors import Slots, transfer_limit
from pump.transfer.limits.controller import Controller
from pump.transfer.limits.pauses import StoredPause
from pump.transfer.limits.providers import Provider, provider_of
from pump.transfer.limits.rate import Bandwidth, Rate
from pump.transfer.limits.width import CEILING, FIRST, USUAL, Width
from pump.transfer.throttle import Throttle

if TYPE_CHECKING:
    from pump.transfer.http.pool import Pools

REMEMBERED = 1000
LOW_CEILING = {"ftp": 16, "ftps": 16, "file": 16}  # each of their transfers is a login, or a thread
WIDE_START = ("file", "sftp")  # their requests need no connection of their own


class Clients:
    """Hands out one client and one throttle for each server and remote, with no I/O.

    A feed may name ever new hosts, so only the latest are kept here. An older one lives as long as it is
    in use or has a connection open, and idle connections close by themselves.
    """

    def __init__(self, remotes: Remotes, logins: RefusalStore | None = None, *, instances: int = 1) -> None:
        """`logins` keeps refused logins and pauses. A provider's limit is divided among `instances`."""
        self.remotes = remotes
        self.logins = logins or MemoryStore()
        self._instances = instances
        self._published: dict[Provider, Rate] = {}
        self._clients = weakref.WeakValueDictionary[Hashable, Client]()
        self._throttles = weakref.WeakValueDictionary[Hashable, Throttle]()
        self._controllers = weakref.WeakValueDictionary[Hashable, Controller]()
        self._latest = collections.deque[Client | Throttle](maxlen=REMEMBERED)
        self._pools: Pools | None = None
        self._slots = Slots(transfer_limit())

    def renewed(self, remotes: Remotes) -> "Clients":
        """The clients for edited remotes. Those whose limits are unchanged keep what has been learnt."""
        clients = Clients(remotes, self.logins, instances=self._instances)
        clients._published, clients._controllers = self._published, self._controllers
        return clients

    def get(self, endpoint: Endpoint) -> Client:
        """Raise PermanentError if the scheme is unknown or its library is missing."""
        key = (self._key(endpoint), endpoint.user, endpoint.password)
        client = self._clients.get(key)
        if client is None:
            client = self._clients[key] = self._make(endpoint)
            self._latest.append(client)
        return client

    def throttle(self, endpoint: Endpoint) -> Throttle:
        directory = ""
        if endpoint.scheme == "file" and not self.remotes.declared(endpoint):
            directory = endpoint.path.rpartition("/")[0]  # so that a hung mount holds no other's slots
        key = self._key(endpoint), directory, endpoint.user, endpoint.password
        throttle = self._throttles.get(key)
        if throttle is None:
            remote = self.remotes.find(endpoint)
            limits = remote.url, remote.connections, remote.rate, remote.bandwidth, remote.timeout
            controller = self._controllers.get((limits, directory))
            if controller is None:
                controller = self._controllers[limits, directory] = self._make_controller(endpoint, remote)
                if endpoint.scheme != "file":
                    controller.pause = StoredPause(str(remote.url), self.logins, controller.refusals)
            login = LoginLimiter(endpoint, remote, self.logins)
            throttle = Throttle(controller, login, self._slots, self.throttle)
            self._throttles[key] = throttle
            self._latest.append(throttle)
        return throttle

    def _make_controller(self, endpoint: Endpoint, remote: Remote) -> Controller:
        given = remote.connections
        first = USUAL if given or endpoint.scheme in WIDE_START else FIRST
        rate, provider = Rate(remote.rate or 0.0), provider_of(endpoint.host)
        if provider and not remote.rate:
            rate = self._published.setdefault(provider, Rate(provider.per_minute / 60 / self._instances))
        return Controller(
            Width(
                given or LOW_CEILING.get(endpoint.scheme, CEILING), first, given or USUAL, time.process_time
            ),
            rate,
            Bandwidth(remote.bandwidth) if remote.bandwidth else None,
            stall_after=math.inf if remote.bandwidth else remote.timeout,
            pause=provider.pause if provider else 0.0,
        )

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

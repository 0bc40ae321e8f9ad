"""The clients and throttles that all flows share."""

import asyncio
import collections
import dataclasses
import importlib.util
import weakref
from collections.abc import Hashable
from typing import TYPE_CHECKING

from pump.config.endpoint import Endpoint
from pump.config.remote import Remotes
from pump.errors import PermanentError, SettingsError, missing_extra
from pump.transfer.base import Client
from pump.transfer.descriptors import Slots, transfer_limit
from pump.transfer.throttle import Throttle

if TYPE_CHECKING:
    from pump.transfer.http.pool import Pools

REMEMBERED = 1000
_EXTRAS = {"ftp": ("aioftp", "ftp"), "ftps": ("aioftp", "ftp"), "s3": ("obstore", "s3")}


def require(scheme: str) -> None:
    """Raise SettingsError if the library for this scheme is not installed."""
    if scheme in _EXTRAS:
        library, extra = _EXTRAS[scheme]
        if importlib.util.find_spec(library) is None:
            raise missing_extra(extra, f"{scheme}://")


class Clients:
    """Hands out one client and one throttle for each server and remote, with no I/O.

    A feed may name ever new hosts, so only the latest are kept here. An older one lives as long as it is
    in use or has a connection open, and idle connections close by themselves.
    """

    def __init__(self, remotes: Remotes) -> None:
        self._remotes = remotes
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
        if endpoint.scheme == "file" and not self._remotes.declared(endpoint):
            key = key, endpoint.path.rpartition("/")[0]  # so that a hung mount holds no other's slots
        throttle = self._throttles.get(key)
        if throttle is None:
            throttle = self._throttles[key] = Throttle(self._remotes.find(endpoint), self._slots)
            self._latest.append(throttle)
        return throttle

    def close_idle(self) -> None:
        """Give up the descriptors of the HTTP connections that are not in use."""
        if self._pools:
            self._pools.close_idle()

    async def close(self) -> None:
        await asyncio.gather(*(client.close() for client in self._clients.values()))
        if self._pools:
            await self._pools.close()

    def _key(self, endpoint: Endpoint) -> Hashable:
        return endpoint.scheme, endpoint.host, endpoint.port, id(self._remotes.declared(endpoint))

    def _make(self, endpoint: Endpoint) -> Client:
        try:
            require(endpoint.scheme)
        except SettingsError as error:
            raise PermanentError(str(error)) from None
        server = dataclasses.replace(endpoint, path="", query="")
        remote = self._remotes.find(endpoint)
        # The imports are here because each library takes a good part of a second to load.
        match endpoint.scheme:
            case "http" | "https":
                from pump.transfer.http.client import HttpClient
                from pump.transfer.http.pool import Pools

                self._pools = self._pools or Pools()
                return HttpClient(server, remote, self._remotes, self._pools, self.get)
            case "sftp":
                from pump.transfer.sftp import SftpClient

                return SftpClient(server, remote, declared=self._remotes.declared(endpoint) is not None)
            case "ftp" | "ftps":
                from pump.transfer.ftp.client import FtpClient

                return FtpClient(server, remote)
            case "s3":
                from pump.transfer.http.pool import Pools
                from pump.transfer.s3 import S3Client

                self._pools = self._pools or Pools()
                return S3Client(server, remote, self._pools)
            case "file":
                from pump.transfer.local import LocalClient

                return LocalClient(remote)
        raise PermanentError(f'cannot fetch "{endpoint.scheme}:" URLs')

"""Which URLs an announcement may send pump to."""

import ipaddress
from dataclasses import dataclass
from enum import IntEnum

from pump import registry
from pump.config.endpoint import Endpoint
from pump.errors import PermanentError


class Trust(IntEnum):
    """Who named a URL. The journal stores the numbers."""

    PUBLIC = 0  # a broker on a public address
    PRIVATE = 1  # a broker on a private one, or the application that embeds pump
    OWN = 2  # the settings themselves: a watched, polled or scheduled place


def is_public(address: str) -> bool:
    """Whether an IP address is on the public internet: not private, loopback, link-local or reserved."""
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv6Address):
        ip = ip.ipv4_mapped or ip
    return ip.is_global and not ip.is_multicast


@dataclass(frozen=True, slots=True)
class UrlPolicy:
    """The rule for one URL and for wherever it leads: redirects, symbolic links and DNS answers."""

    trust: Trust = Trust.OWN
    origins: tuple[Endpoint, ...] = ()

    def check(self, endpoint: Endpoint) -> None:
        """Raise PermanentError unless this URL may be fetched."""
        if endpoint.scheme not in registry.TRANSFERS:
            raise PermanentError(f'cannot fetch "{endpoint.scheme}:" URLs')
        if self.trust is Trust.OWN or any(origin.covers(endpoint) for origin in self.origins):
            return
        if endpoint.scheme == "file":
            raise PermanentError("a file: URL is only read if the flow's origins list its directory")
        if self.origins:
            raise PermanentError(f"{endpoint} is not under any of the flow's origins")

    @property
    def public_only(self) -> bool:
        """Whether a URL that passed `check` must still resolve to public addresses alone."""
        return self.trust is Trust.PUBLIC and not self.origins

    def check_address(self, host: str, address: str) -> None:
        """Raise PermanentError unless pump may connect to this address of the host."""
        if self.public_only and not is_public(address):
            raise PermanentError(
                f"a public broker named {host}, which has the private address {address}: "
                "list it in the flow's origins if it is meant"
            )

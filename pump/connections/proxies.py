"""Which proxy a server is reached through."""

import contextlib
import urllib.request

from pump.config.endpoint import Endpoint
from pump.config.remote import Remote
from pump.errors import UnavailableError


def proxy_for(server: Endpoint, remote: Remote) -> Endpoint | None:
    """The remote's proxy, or else the environment's. A WebSocket takes that of HTTP(S)."""
    if remote.proxy:
        return remote.proxy
    scheme = {"ws": "http", "wss": "https"}.get(server.scheme, server.scheme)
    url = urllib.request.getproxies().get(scheme)
    if not url or urllib.request.proxy_bypass(f"{server.host}:{server.port}"):
        return None
    with contextlib.suppress(ValueError):
        proxy = Endpoint.parse(url if "://" in url else f"http://{url}")
        if proxy.scheme in ("http", "https"):
            return proxy
    raise UnavailableError(f"{scheme}_proxy in the environment is not an http:// or https:// URL")

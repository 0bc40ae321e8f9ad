"""The published limits of well-known servers, from `providers.toml`."""

import functools
import importlib.resources
import tomllib

import msgspec


class Provider(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One allowance, which all of these hosts share."""

    hosts: tuple[str, ...]
    per_minute: float
    pause: float = 0.0


def provider_of(host: str) -> Provider | None:
    return _by_host().get(host.lower().removesuffix("."))


@functools.cache
def _by_host() -> dict[str, Provider]:
    text = importlib.resources.files(__package__).joinpath("providers.toml").read_text("utf-8")
    providers = msgspec.convert(tomllib.loads(text)["provider"], list[Provider])
    return {host: provider for provider in providers for host in provider.hosts}

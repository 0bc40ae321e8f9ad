"""Settings for e-mail and webhooks."""

import re
from typing import Annotated

from pydantic import AfterValidator, SecretStr

from pump.config.endpoint import Endpoint
from pump.config.types import AS_TEXT, ONE_OR_MORE, Model, url_of


def _address(text: str) -> str:
    if not re.fullmatch(r"[^\s@<>,;]+@[^\s@<>,;]+", text):
        raise ValueError(f'"{text}" is not one e-mail address, such as "ops@example.org"')
    return text


def _webhook(url: SecretStr) -> SecretStr:
    if Endpoint.parse(url.get_secret_value()).scheme not in ("http", "https"):
        raise ValueError("the URL must start with http:// or https://")
    return url


Address = Annotated[str, AfterValidator(_address)]


class Recipients(Model):
    """Where notices go."""

    email: Annotated[tuple[Address, ...], ONE_OR_MORE] = ()
    """Addresses that get notices. Those of a task or set are added to those of `[notices]`."""
    webhook: Annotated[tuple[Annotated[SecretStr, AfterValidator(_webhook)], ...], ONE_OR_MORE] = ()
    """URLs to which notices are posted as JSON. Those of a task or set are added to those of `[notices]`."""


class Notices(Recipients):
    """Who hears of failed jobs, expired sets and alarms."""

    smtp: Annotated[Endpoint, url_of("smtp", "smtps"), AS_TEXT] = Endpoint("smtp", "localhost")
    """The mail server, as `smtp://user:password@host:587` or `smtps://...`. A `[[remote]]` gives its `ca`."""
    sender: Address | None = None
    """The address that mail comes from. Default: `pump@<this host>`."""

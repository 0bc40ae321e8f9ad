"""Settings for the places that files are sent to."""

from typing import Annotated, Any

from pydantic import AfterValidator

from pump import registry
from pump.config.endpoint import Endpoint
from pump.config.sources import require_directory
from pump.config.types import AS_TEXT, Model, scheme_in, url_of


class Send(Model):
    """A place to which each file is uploaded."""

    url: Annotated[Endpoint, url_of(registry.DESTINATIONS), AfterValidator(require_directory), AS_TEXT]
    """The directory, by SFTP, FTP(S), S3 or `file:`. Files keep their path below the flow's directory."""


def send_model(table: Any) -> type[Send]:
    """Choose the model of a [[flow.send]], by its URL's scheme."""
    scheme = scheme_in(table)
    return (registry.DESTINATIONS.get(scheme).settings if scheme in registry.DESTINATIONS else None) or Send

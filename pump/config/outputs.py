"""Settings for the places that files are sent to."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, PlainValidator, model_validator

from pump import registry
from pump.config.endpoint import Endpoint
from pump.config.sources import require_directory
from pump.config.types import AS_TEXT, Model, scheme_in, url_of

NAMES_UPLOADS = ("sftp", "ftp", "ftps", "file")


def _temporary(value: object) -> str | Literal[False]:
    if value is False or str(value).lower() == "false":  # from ${NAME}
        return False
    if not isinstance(value, str) or "{name}" not in value.rpartition("/")[2]:
        raise ValueError('expected false, or a name that holds {name}, such as "{name}.part" or "tmp/{name}"')
    if set(value.replace("{name}", "")) & set("{}\0\r\n") or {"", ".", ".."} & set(value.split("/")):
        raise ValueError("the only field is {name}, and the path must stay within the file's directory")
    return value


class Send(Model):
    """A place to which each file is uploaded."""

    url: Annotated[Endpoint, url_of(registry.DESTINATIONS), AfterValidator(require_directory), AS_TEXT]
    """The directory, by SFTP, FTP(S), S3 or `file:`. Files keep their path below the flow's directory."""
    temporary: Annotated[str | Literal[False], PlainValidator(_temporary)] | None = None
    """The name during the upload, such as `"{name}.part"`; `false` for the final one. Default: hidden."""

    def temporary_name(self, name: str) -> str | None:
        """The path to upload to, from the file's directory. None leaves it to the client."""
        if self.temporary is None or self.url.scheme not in NAMES_UPLOADS:
            return None
        return (self.temporary or "{name}").replace("{name}", name)

    @model_validator(mode="after")
    def _can_rename(self) -> Self:
        if self.temporary and self.url.scheme not in NAMES_UPLOADS:
            raise ValueError(f'{self.url.scheme}:// has no temporary names: leave "temporary" out')
        return self


def send_model(table: Any) -> type[Send]:
    """Choose the model of a [[flow.send]], by its URL's scheme."""
    scheme = scheme_in(table)
    return (registry.DESTINATIONS.get(scheme).settings if scheme in registry.DESTINATIONS else None) or Send

"""Who pump is on a broker."""

from pump.config.endpoint import Endpoint
from pump.config.remote import Remote
from pump.errors import UnavailableError

ANONYMOUS = "anonymous"


def user_of(url: Endpoint, remote: Remote) -> str | None:
    """Without a name, AMQP logs in as `guest` and MQTT not at all."""
    return url.user or remote.url.user or ("guest" if url.scheme.startswith("amqp") else None)


def password_of(url: Endpoint, remote: Remote) -> str | None:
    try:
        return remote.login(url)[1]
    except (OSError, UnicodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        raise UnavailableError(f"cannot read the password file {remote.password_file}: {cause}") from None


def exchange_of(url: Endpoint, remote: Remote, exchange: str | None) -> str | None:
    """The exchange that the settings mean. Only AMQP has a default, which is Sarracenia's."""
    if exchange is not None or not url.scheme.startswith("amqp"):
        return exchange
    user = user_of(url, remote)
    return "xpublic" if user == ANONYMOUS else f"xs_{user}"

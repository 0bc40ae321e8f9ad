"""The keys that requests to AWS are signed with, for S3 and SQS alike."""

import importlib.util
from typing import Any, NamedTuple

from pump.config.remote import S3Remote
from pump.errors import UnavailableError, missing_extra

# The error codes that say that the keys are wrong. Those of expired ones, and of denied access, do not.
REFUSED_KEYS = (
    "InvalidAccessKeyId",
    "InvalidClientTokenId",
    "InvalidToken",
    "SignatureDoesNotMatch",
    "UnrecognizedClientException",
)


class Keys(NamedTuple):
    """An access key, its secret, and the session token of a temporary one."""

    access_key: str
    secret_key: str
    token: str | None

    def __repr__(self) -> str:
        return f"Keys({self.access_key})"


def own_keys(remote: S3Remote) -> Keys:
    """The keys that the settings give."""
    secret, token = remote.secret_key, remote.session_token
    return _without_line_ends(
        remote.access_key or "",
        secret.get_secret_value() if secret else "",
        token.get_secret_value() if token else None,
    )


def _without_line_ends(access_key: str, secret_key: str, token: str | None) -> Keys:
    """A variable that was filled from a file often ends with a line break, which no header can hold."""
    return Keys(access_key.strip("\r\n"), secret_key.strip("\r\n"), (token or "").strip("\r\n") or None)


def new_session(remote: S3Remote) -> Any:
    """A session of AWS's library. It looks for the usual credentials only if it is given no keys."""
    if importlib.util.find_spec("aiobotocore") is None:
        raise UnavailableError(str(missing_extra("aws", "aws_credentials")))
    from aiobotocore.session import AioSession  # type: ignore[import-untyped]

    session = AioSession(profile=remote.aws_credentials if isinstance(remote.aws_credentials, str) else None)
    if not remote.aws_credentials:
        session.set_credentials(*own_keys(remote))
    return session


async def usual_keys(remote: S3Remote) -> Keys:
    """Look where AWS's own tools do. Temporary keys are good for ten more minutes at least."""
    session = new_session(remote)
    try:
        found = await session.get_credentials()
        keys = found and await found.get_frozen_credentials()
    except Exception as error:  # each place has errors of its own, and some quote what they read
        raise UnavailableError(f"cannot get AWS's usual credentials: {type(error).__name__}") from None
    if not keys:
        raise UnavailableError("AWS's usual credentials were not found: set AWS_ACCESS_KEY_ID, or a profile")
    return _without_line_ends(keys.access_key, keys.secret_key, keys.token)

"""The ways in which a notice travels: e-mail and webhooks."""

import html
import socket
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from email.message import EmailMessage
from email.utils import formatdate, make_msgid
from functools import partial
from typing import NamedTuple

import msgspec

from pump.background import in_thread
from pump.config.endpoint import Endpoint
from pump.config.notices import Notices, Recipients
from pump.config.remote import Remotes
from pump.config.settings import Settings
from pump.connections import tls
from pump.errors import TransientError
from pump.routing.versions import digest

TIMEOUT = 20.0
_THIS_HOST = ("localhost", "127.0.0.1", "::1")


class Notice(msgspec.Struct, frozen=True, kw_only=True):
    """What a webhook gets as JSON. Its texts may come from a feed."""

    kind: str
    flow: str
    name: str  # of the task or set
    subject: str
    path: str
    detail: str
    host: str
    time: float

    @property
    def headline(self) -> str:
        return " ".join(
            filter(None, (self.name or self.flow, f"{self.kind.replace('_', ' ')}:", self.subject))
        )


class NoticeChannel(NamedTuple):
    """One way of sending a notice, such as an email address or a webhook."""

    name: str  # fit to be shown
    send: Callable[[Notice], Awaitable[None]]


def channels_of(settings: Settings, recipients: Recipients) -> dict[bytes, NoticeChannel]:
    remotes = Remotes(settings.remote)
    mail = {
        digest(to): NoticeChannel(to, partial(_mail, settings.notices, remotes, to))
        for to in recipients.email
    }
    urls = [url.get_secret_value() for url in recipients.webhook]
    return mail | {
        digest(u): NoticeChannel(Endpoint.parse(u).server, partial(_post, remotes, u)) for u in urls
    }


async def _mail(settings: Notices, remotes: Remotes, to: str, notice: Notice) -> None:
    import aiosmtplib

    message = EmailMessage()
    message["From"], message["To"] = settings.sender or f"pump@{notice.host}", to
    message["Subject"] = f"[pump] {notice.headline}"[:200]
    message["Date"], message["Message-ID"] = formatdate(notice.time), make_msgid(domain=notice.host)
    message["Auto-Submitted"] = "auto-generated"
    when = f"{datetime.fromtimestamp(notice.time, UTC):%Y-%m-%d %H:%M:%S} UTC"
    facts = {"Flow": notice.flow, "File": notice.path, "Host": notice.host, "Time": when}
    lines = [
        notice.headline,
        "",
        notice.detail,
        "",
        *(f"{name}: {fact}" for name, fact in facts.items() if fact),
    ]
    message.set_content("\n".join(lines))
    server = settings.smtp
    remote = remotes.find(server)
    user, password = remote.login(server)
    implicit = server.scheme == "smtps"
    # A password never crosses a network in the clear. None uses STARTTLS if the server offers it.
    private = bool(remote.ca or remote.certificate)
    plain = implicit or (server.host in _THIS_HOST and not private)
    upgrade = False if plain else True if password or private else None
    await aiosmtplib.send(
        message,
        hostname=server.host,
        port=server.port or (465 if implicit else 25),
        username=user,
        password=password,
        local_hostname=socket.gethostname(),
        use_tls=implicit,
        start_tls=upgrade,
        tls_context=await in_thread(tls.context, remote) if private else None,
        timeout=TIMEOUT,
    )


async def _post(remotes: Remotes, url: str, notice: Notice) -> None:
    import aiohttp  # most commands only file notices, and need not wait for an HTTP client
    from yarl import URL

    remote = remotes.find(Endpoint.parse(url))
    headers = {"Authorization": f"Bearer {remote.token.get_secret_value()}"} if remote.token else {}
    # Chat services show `text`, and would take <...> in it for a mention or a link.
    text = html.escape(f"{notice.headline}\n{notice.detail}", quote=False)
    context = await in_thread(tls.context, remote)
    proxy = URL(str(remote.proxy)).with_password(remote.proxy.password) if remote.proxy else None
    try:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(TIMEOUT), trust_env=True) as session,
            session.post(
                url,
                json=msgspec.to_builtins(notice) | {"text": text},
                headers=headers,
                ssl=context,
                allow_redirects=False,
                proxy=proxy,
            ) as response,
        ):
            if response.status >= 300:
                raise TransientError(f"it answered {response.status}")
    except aiohttp.ClientConnectorError as error:
        raise TransientError(str(error)) from None
    except aiohttp.ClientError as error:  # its text may hold the URL, which is a secret
        raise TransientError(type(error).__name__) from None

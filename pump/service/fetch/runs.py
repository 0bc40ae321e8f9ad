"""Runs one fetch: in a pump of its own, or through a flow of the user's."""

import asyncio
import contextlib
import fcntl
import itertools
import os
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from pathlib import Path

from pydantic import ValidationError

from pump.background import wait_for
from pump.config.endpoint import Endpoint
from pump.config.flow import Flow
from pump.config.logins import netrc_logins
from pump.config.settings import Settings
from pump.errors import PumpError, SettingsError, UnavailableError, explain
from pump.events import Event, Kind
from pump.journal import open_journal
from pump.routing.origins import Trust
from pump.routing.versions import digest
from pump.service.commands.fetch import Admission, FlowProgress, admit, fetch_progress, fetch_urls
from pump.service.control import CommandContext
from pump.service.fetch.earlier import EarlierRuns
from pump.service.fetch.tally import Tally
from pump.service.fetch.urls import File
from pump.service.pump import Pump, runtime_of
from pump.service.stand_in.waiter import Waiter, whole_pump

POLL = 0.25
_AWS_VARIABLES = {
    "endpoint": ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"),
    "region": ("AWS_REGION", "AWS_DEFAULT_REGION"),
    "access_key": ("AWS_ACCESS_KEY_ID",),
    "secret_key": ("AWS_SECRET_ACCESS_KEY",),
    "session_token": ("AWS_SESSION_TOKEN",),
    "aws_credentials": ("AWS_PROFILE",),
}

Show = Callable[[Tally], None]


async def fetch_alone(files: Sequence[File], flow: Flow, tally: Tally, show: Show) -> None:
    """Fetch with a journal that is kept for the flow's directory, in the user's cache."""
    with _state_for(flow.root or "") as state:
        # The flow is added unchecked: it may write in the home directory, since the URLs are the user's own.
        try:
            settings = Settings(state=state, remote=_remotes(files)).model_copy(update={"flow": (flow,)})
        except ValidationError as error:  # all else has been checked
            cause = error.errors()[0]["msg"].removeprefix("Value error, ")
            raise SettingsError(f"the AWS_ variables cannot be used: {cause}") from None
        async with open_journal(settings) as journal:
            landed = await EarlierRuns(journal).prepare(CommandContext(settings, journal), files)
        async with Pump(settings) as pump:
            runtime = runtime_of(pump)
            context = CommandContext(settings, runtime.context.journal, runtime)
            earlier = EarlierRuns(context.journal)
            tally.leave_out(await landed.still_there(files, runtime.context.clients))

            async def announce(some: list[File]) -> list[Admission]:
                admissions = await admit(context, flow.name, [file.announcement for file in some], Trust.OWN)
                await earlier.on_admitted(some)
                return admissions

            async def ask(items: list[int]) -> FlowProgress:
                runtime_of(pump)  # raises if a stage has died
                return await fetch_progress(context, flow=flow.name, items=items)

            with _ended(pump, tally) as ended:
                await _follow(tally, announce, ask, show, ended, earlier.on_fetched)
            if not tally.failures:
                await earlier.on_complete()


async def fetch_through(settings: Settings, flow: str, tally: Tally, show: Show) -> None:
    """Fetch by a flow of the running pump. If none runs, stand in for it."""
    waiter = Waiter(settings)
    async with waiter.standing_in(whole_pump):
        await _follow(
            tally,
            lambda some: waiter.ask(fetch_urls, flow=flow, urls=[file.url for file in some]),
            lambda items: waiter.ask(fetch_progress, flow=flow, items=items),
            show,
            asyncio.Event(),
        )


async def _follow(
    tally: Tally,
    announce: Callable[[list[File]], Awaitable[list[Admission]]],
    ask: Callable[[list[int]], Awaitable[FlowProgress]],
    show: Show,
    ended: asyncio.Event,
    on_fetched: Callable[[list[File]], Awaitable[None]] | None = None,
) -> None:
    while not tally.is_over:
        if files := tally.take():
            tally.on_admitted(files, await announce(files))
        await wait_for(ended, POLL)
        fetched = tally.on_progress(await ask(tally.items), time.monotonic())
        if fetched and on_fetched:
            await on_fetched(fetched)
        show(tally)


@contextlib.contextmanager
def _ended(pump: Pump, tally: Tally) -> Iterator[asyncio.Event]:
    """Give an event that is set when no item is left to wait for, which spares the rest of a poll."""
    event, ended = asyncio.Event(), set[int]()

    def listen(news: Event) -> None:
        if news.kind in (Kind.DELIVERED, Kind.DEAD):
            ended.add(news.item)
            if len(ended) >= len(tally.waiting):
                ended.intersection_update(tally.waiting)
                if len(ended) == len(tally.waiting):
                    event.set()

    with pump.events.listening(listen):
        yield event


@contextlib.contextmanager
def _state_for(directory: str) -> Iterator[Path]:
    """Give the first of a directory's state directories that no other fetch is using."""
    cache = Path(
        os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "pump", "fetch"
    ).absolute()
    for number in itertools.count(1):
        state = cache / f"{digest(directory).hex()}-{number}"
        try:
            cache.mkdir(0o700, parents=True, exist_ok=True)  # a journal holds URLs, with their passwords
            lock = state.with_suffix(".lock").open("w")
        except OSError as error:
            raise PumpError(f"{explain(error)}: set XDG_CACHE_HOME to a directory for pump's notes") from None
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            yield state
            return


def _remotes(files: Sequence[File]) -> list[dict[str, object]]:
    """Declare the user's own servers, so that they get the logins in netrc, SSH keys and cookies.

    A netrc password never goes over plain HTTP. It does go to its host over HTTPS at the end of a redirect.
    """
    urls = {Endpoint.parse(file.origin) for file in files if not file.origin.startswith("file:")}
    with contextlib.suppress(UnavailableError):  # it is reported when a server needs it
        urls |= {Endpoint("https", host, 443) for host in netrc_logins()}
    return [
        {"url": url} | (_bucket() if url.scheme == "s3" else {"netrc": url.scheme != "http"}) for url in urls
    ]


def _bucket() -> dict[str, object]:
    """The keys of an `s3://` remote, from the variables that AWS's own tools read."""
    keys = {
        key: next(filter(None, map(os.environ.get, names)), None) for key, names in _AWS_VARIABLES.items()
    }
    if keys["access_key"]:  # keys come before a profile, as they do there
        del keys["aws_credentials"]
    return {key: value for key, value in keys.items() if value}

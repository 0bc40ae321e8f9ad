"""A queue of Amazon's SQS. It is the user's own: pump never creates one, and never says what it gets."""

import asyncio
import contextlib
import itertools
import re
import time
import uuid
from collections.abc import AsyncIterator, Iterator
from typing import Any, NamedTuple

from aiobotocore.config import AioConfig  # type: ignore[import-untyped]
from aiohttp import ClientError as HttpError
from botocore.exceptions import BotoCoreError, ClientError  # type: ignore[import-untyped]

from pump.announcement import Message
from pump.background import CLEANUP_TIMEOUT, at_most
from pump.brokers.base import Publisher, Queue, Subscription
from pump.config.endpoint import Endpoint, hide_secrets
from pump.config.remote import S3Remote
from pump.config.sources import with_password
from pump.connections import aws
from pump.connections.addresses import has_public_address
from pump.connections.logins import LoginLimiter, MemoryStore
from pump.errors import LoginError, PermanentError, PumpError, UnavailableError

LONG_POLL = 20  # seconds, and the most that SQS allows
MOST_IN_A_CALL = 10
ACK_WITHIN = 10.0  # seconds; SQS hands a message out again after 30 by default
TOPIC = "topic"  # SQS has no topics, so pump's travel in an attribute of this name
_REGION = re.compile(r"(?:^|\.)sqs(?:-fips)?\.([a-z0-9-]+)\.(?:vpce\.)?(?:amazonaws\.com|api\.aws)")
_ERRORS: dict[str, type[PumpError]] = {
    **dict.fromkeys(("InvalidMessageContents", "InvalidParameterValue"), PermanentError),
    **dict.fromkeys(aws.REFUSED_KEYS, LoginError),
}


class SqsBroker:
    """One queue, and the keys for it."""

    def __init__(self, url: Endpoint, remote: S3Remote) -> None:
        self.url = url
        self._remote = remote
        self._endpoint = remote.endpoint or Endpoint("https", url.host, url.port or 443)
        self.login = LoginLimiter(url, remote, MemoryStore())

    @contextlib.asynccontextmanager
    async def subscribe(self, queue: Queue) -> AsyncIterator[Subscription]:
        async with self.connect() as connection:
            public = await has_public_address(self._endpoint.host)
            subscription = SqsSubscription(connection, public=public, only_looking=queue.temporary)
            try:
                yield subscription
            finally:
                await subscription.close()

    def publisher(self, exchange: str | None) -> Publisher:
        return SqsPublisher(self)

    def connect(self) -> contextlib.AbstractAsyncContextManager["_Connection"]:
        """Log in, and find the queue."""
        return self.login.connecting(self._connect())

    @contextlib.asynccontextmanager
    async def _connect(self) -> AsyncIterator["_Connection"]:
        if not (self._remote.access_key or self._remote.aws_credentials):
            raise UnavailableError(
                f"{self.url} needs a [[remote]] with access_key and secret_key, or aws_credentials = true"
            )
        *account, name = self.url.path.strip("/").split("/")
        owner = {"QueueOwnerAWSAccountId": account[0]} if account else {}
        async with contextlib.AsyncExitStack() as stack:
            with _translated(self.url):
                client = await stack.enter_async_context(self._client())
                found = await client.get_queue_url(QueueName=name, **owner)
            yield _Connection(client, found["QueueUrl"], self.url)

    def _client(self) -> Any:
        remote, proxy = self._remote, self._remote.proxy
        named = None if "region" in remote.model_fields_set else _REGION.search(self.url.host)
        config = AioConfig(
            connect_timeout=remote.timeout,
            read_timeout=remote.timeout + LONG_POLL,
            retries={"total_max_attempts": 2},  # for a kept connection that has closed; pump does the rest
            defaults_mode="legacy",  # "auto", from the environment, would ask the metadata service
            proxies=proxy and {self._endpoint.scheme: with_password(proxy.server, proxy.password)},
        )
        return aws.new_session(remote).create_client(
            "sqs",
            region_name=named[1] if named else remote.region,
            endpoint_url=str(self._endpoint),
            verify=str(remote.ca) if remote.ca else None,
            config=config,
        )


@contextlib.contextmanager
def _translated(queue: Endpoint) -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        # Only the code is shown: the text of a refused signature repeats the request, with its token.
        code = error.response.get("Error", {}).get("Code") or "no reason"
        raise _ERRORS.get(code, UnavailableError)(f"{queue}: SQS refused the request: {code}") from None
    except (BotoCoreError, HttpError, OSError, ValueError, KeyError) as error:
        told = str(error).partition("\n")[0] if isinstance(error, BotoCoreError) else type(error).__name__
        raise UnavailableError(f"cannot use {queue}: {hide_secrets(told)}") from None


class _Connection(NamedTuple):
    """The library's client, bound to one queue."""

    client: Any
    queue_url: str
    name: Endpoint

    async def call(self, method: str, **arguments: Any) -> Any:
        with _translated(self.name):
            return await getattr(self.client, method)(QueueUrl=self.queue_url, **arguments)

    async def ask(self, method: str, **arguments: Any) -> Any:
        """Make a call that carries no message, so that a refusal can only be the queue's."""
        try:
            return await self.call(method, **arguments)
        except PermanentError as error:
            raise UnavailableError(str(error)) from None

    async def for_each(self, method: str, receipts: list[str], **more: Any) -> None:
        """Apply a batch call to messages. One that it fails for comes again, and is a duplicate."""
        entries = ({"Id": str(n), "ReceiptHandle": receipt, **more} for n, receipt in enumerate(receipts))
        while batch := list(itertools.islice(entries, MOST_IN_A_CALL)):
            await self.ask(method, Entries=batch)


class SqsSubscription:
    """Long polls of a queue. A message is deleted by `ack`, and is otherwise handed out again."""

    created = False
    found = 0  # the number would be read as a sign of overflow, and an SQS queue has no limit
    clash = None

    def __init__(self, connection: _Connection, *, public: bool, only_looking: bool) -> None:
        self.public = public
        self._connection = connection
        self._only_looking = only_looking
        self._poll: asyncio.Task[None] | None = None
        self._ready: list[tuple[str, Message]] = []
        self._taken: list[str] = []
        self._received_at = 0.0

    async def take(self, limit: int) -> list[Message]:
        if self._only_looking:
            raise PumpError(
                f"{self._connection.name} cannot be tapped, since SQS gives each message to one reader: "
                "save one, and use `pump check --message`"
            )
        while not self._ready:
            # The poll outlives a take that is cancelled, since SQS may have answered it already.
            self._poll = self._poll or asyncio.create_task(self._receive(limit), name="SQS long poll")
            await asyncio.wait([self._poll])
            poll, self._poll = self._poll, None
            poll.result()
        return await self.take_overdue(limit)

    async def keep_alive(self) -> bool:
        return bool(self._ready or self._taken) and time.monotonic() - self._received_at > ACK_WITHIN

    async def take_overdue(self, limit: int) -> list[Message]:
        taken, self._ready = self._ready[:limit], self._ready[limit:]
        self._taken += [receipt for receipt, _ in taken]
        return [message for _, message in taken]

    async def ack(self) -> None:
        taken, self._taken = self._taken, []
        await self._connection.for_each("delete_message_batch", taken)

    async def backlog(self) -> int:
        name = "ApproximateNumberOfMessages"
        answer = await self._connection.ask("get_queue_attributes", AttributeNames=[name])
        return int(answer["Attributes"][name]) + len(self._ready)

    async def close(self) -> None:
        """Give back what was not acked, so that nobody need wait for its visibility timeout."""
        if self._poll:
            self._poll.cancel()
            await asyncio.gather(self._poll, return_exceptions=True)
        held = [*self._taken, *(receipt for receipt, _ in self._ready)]
        with contextlib.suppress(PumpError):
            async with at_most(CLEANUP_TIMEOUT / 2):
                await self._connection.for_each("change_message_visibility_batch", held, VisibilityTimeout=0)

    async def _receive(self, limit: int) -> None:
        answer = await self._connection.ask(
            "receive_message",
            MaxNumberOfMessages=max(1, min(limit, MOST_IN_A_CALL)),
            WaitTimeSeconds=LONG_POLL,
            MessageAttributeNames=["All"],
        )
        self._ready += [(each["ReceiptHandle"], _message(each)) for each in answer.get("Messages", ())]
        self._received_at = time.monotonic()


def _message(received: dict[str, Any]) -> Message:
    attributes = received.get("MessageAttributes", {}).items()
    headers = {name: value["StringValue"] for name, value in attributes if "StringValue" in value}
    topic = tuple(filter(None, headers.pop(TOPIC, "").split("/")))
    return Message(received["Body"].encode(errors="replace"), topic, headers)


class SqsPublisher:
    """Sends messages to a queue, one after another, so that a FIFO queue has them in order."""

    def __init__(self, broker: SqsBroker) -> None:
        self._broker = broker
        self._stack = contextlib.AsyncExitStack()
        self._connection: _Connection | None = None
        self._turn = asyncio.Lock()

    async def connect(self) -> None:
        async with self._turn:
            await self._connected()

    async def publish(self, message: Message) -> None:
        texts = message.headers | {TOPIC: "/".join(message.topic)}
        attributes = {
            name: {"DataType": "String", "StringValue": text} for name, text in texts.items() if text
        }
        fifo = self._broker.url.path.rstrip("/").endswith(".fifo")
        order = {"MessageGroupId": "pump", "MessageDeduplicationId": uuid.uuid4().hex} if fifo else {}
        async with self._turn:
            connection = await self._connected()
            try:
                body = message.body.decode()
                await connection.call("send_message", MessageBody=body, MessageAttributes=attributes, **order)
            except UnavailableError:
                await self.close()  # the next connection reads the credentials again
                raise

    async def close(self) -> None:
        self._connection = None
        await self._stack.aclose()

    async def _connected(self) -> _Connection:
        self._connection = self._connection or await self._stack.enter_async_context(self._broker.connect())
        return self._connection

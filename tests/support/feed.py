"""Both ends of a feed, written from the wire formats alone.

    feed = Feed(nginx.directory, nginx.url, vhost)
    republished = Collector(vhost, "xs_pump")
    files = feed.write_many(100)
    feed.announce(files)                     # or format="v02"
    feed.post("obs/a.txt", b"hello")         # write and announce one
    eventually(lambda: not missing(files, data))
    assert {message.rel_path for message in republished.messages()} == {file.rel_path for file in files}

A queue only gets what is announced after it is bound: bind it first, or wait for pump to consume.
"""

import base64
import hashlib
import itertools
import json
import os
import random
import time
import uuid
from datetime import UTC, datetime
from typing import NamedTuple

import amqp


class File(NamedTuple):
    """One version of a file at the origin."""

    rel_path: str
    size: int
    sha512: bytes
    published: float

    @classmethod
    def of(cls, rel_path, content):
        return cls(rel_path, len(content), hashlib.sha512(content).digest(), time.time())

    def is_in(self, directory):
        """Whether exactly these bytes are under this name."""
        try:
            with open(directory / self.rel_path, "rb") as file:
                return hashlib.file_digest(file, "sha512").digest() == self.sha512
        except FileNotFoundError:
            return False


def missing(files, directory):
    """The paths of the files that are absent from a directory, or different."""
    return [file.rel_path for file in files if not file.is_in(directory)]


def listing(directory):
    """Every file below a directory, hidden ones included."""
    return {
        os.path.relpath(os.path.join(parent, name), directory)
        for parent, _, names in os.walk(directory)
        for name in names
    }


class Message(NamedTuple):
    """An announcement as it travels."""

    topic: str
    body: bytes
    headers: dict
    content_type: str | None

    @property
    def fields(self):
        """The message under its v03 names, whichever format it is in."""
        if self.body.startswith(b"{"):
            return json.loads(self.body)
        published, base_url, rel_path = self.body.decode().split(" ")[:3]
        method, _, digest = self.headers["sum"].partition(",")
        return {
            "pubTime": f"{published[:8]}T{published[8:]}",
            "baseUrl": base_url,
            "relPath": rel_path.replace("%20", " ").replace("%23", "#"),
            "size": int(self.headers["parts"].split(",")[1]),
            "identity": _identity({"s": "sha512", "d": "md5"}[method], bytes.fromhex(digest)),
        }

    @property
    def rel_path(self):
        return self.fields["relPath"].lstrip("/")

    def describes(self, file):
        """Whether it gives this file's path, size and checksum."""
        fields = self.fields
        found = (self.rel_path, fields.get("size"), fields.get("identity"))
        return found == (file.rel_path, file.size, _identity("sha512", file.sha512))


def v03(file, base_url, **fields):
    """`fields` add to the body, or replace what is in it."""
    body = {
        "pubTime": _time(file).replace(" ", "T"),
        "baseUrl": base_url,
        "relPath": file.rel_path,
        "size": file.size,
        "identity": _identity("sha512", file.sha512),
    }
    return Message(_topic("v03", file), json.dumps(body | fields).encode(), {}, "application/json")


def v02(file, base_url, **fields):
    """`fields` add to the headers, or replace what is in them."""
    rel_path = file.rel_path.replace(" ", "%20").replace("#", "%23")
    body = f"{_time(file).replace(' ', '')} {base_url} {rel_path}"
    headers = {"sum": f"s,{file.sha512.hex()}", "parts": f"1,{file.size},1,0,0"}
    return Message(_topic("v02.post", file), body.encode(), headers | fields, "text/plain")


def _time(file):
    return datetime.fromtimestamp(file.published, UTC).strftime("%Y%m%d %H%M%S.%f")


def _identity(method, digest):
    return {"method": method, "value": base64.b64encode(digest).decode()}


def _topic(prefix, file):
    topic = ".".join([prefix, *file.rel_path.split("/")[:-1]]).replace("#", "%23")
    return topic.encode()[:255].decode(errors="ignore")


def publish(vhost, messages, exchange="xpublic"):
    """Return once the broker has the messages on its disk."""
    messages = iter(messages)
    with vhost.channel() as channel:
        channel.tx_select()
        while batch := list(itertools.islice(messages, 2000)):
            for topic, body, headers, content_type in batch:
                properties = {
                    "application_headers": headers,
                    "content_type": content_type,
                    "delivery_mode": 2,
                }
                channel.basic_publish(amqp.Message(body, **properties), exchange, topic)
            channel.tx_commit()


class Feed:
    """Writes files where an origin serves them, and announces them on RabbitMQ."""

    def __init__(self, directory, base_url, vhost=None, exchange="xpublic"):
        self.directory = directory
        self.base_url = base_url
        self.vhost = vhost
        self.exchange = exchange

    def write(self, rel_path, content):
        path = self.directory / rel_path
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary = path.with_name(".writing")
        temporary.write_bytes(content)
        temporary.replace(path)
        return File.of(rel_path, content)

    def write_many(self, count, size=1000, folder="obs"):
        """Files that all differ, spread over ten directories."""
        paths = (f"{folder}/{number % 10}/{number:07}.dat" for number in range(count))
        return [self.write(path, random.Random(path).randbytes(size)) for path in paths]

    def announce(self, files, format="v03", **fields):
        encode = {"v02": v02, "v03": v03}[format]
        publish(self.vhost, (encode(file, self.base_url, **fields) for file in files), self.exchange)

    def post(self, rel_path, content, format="v03", **fields):
        file = self.write(rel_path, content)
        self.announce([file], format, **fields)
        return file


class Collector:
    """Everything published to an exchange from now on. Its queue is durable, so it outlasts restarts."""

    def __init__(self, vhost, exchange="xs_pump", topic="#"):
        self.vhost = vhost
        self.queue = f"collector.{uuid.uuid4().hex}"
        self._messages = []
        vhost.declare_exchange(exchange)
        vhost.bind(self.queue, exchange, topic)

    def messages(self):
        """All that have arrived so far, oldest first."""
        with self.vhost.channel() as channel:
            count = channel.queue_declare(self.queue, passive=True).message_count
            if count:
                self._messages += self._take(channel, count)
        return list(self._messages)

    def _take(self, channel, count):
        deliveries = []
        channel.auto_decode = False
        channel.basic_consume(self.queue, callback=deliveries.append)
        while len(deliveries) < count:
            channel.connection.drain_events(timeout=60)
        taken = deliveries[:count]
        channel.basic_ack(taken[-1].delivery_tag, multiple=True)
        channel.close()  # the broker answers only after it has taken the ack
        return [
            Message(
                delivery.delivery_info["routing_key"],
                bytes(delivery.body),
                delivery.headers or {},
                delivery.properties.get("content_type"),
            )
            for delivery in taken
        ]

"""moto, which stands in for SQS and S3.

queue = moto.queue()       # .url for a source, .remote for the settings, .send(body), .count()
"""

import json
import os
import sys
import uuid

import botocore.session

from tests.servers.base import HOST, Server

# No test may read this machine's credentials, or ask a metadata service for some.
ISOLATED = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "BOTO_CONFIG": os.devnull,
}


def isolate(monkeypatch):
    for name in list(os.environ):
        if name.startswith("AWS_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    for name, value in ISOLATED.items():
        monkeypatch.setenv(name, value)


class Moto(Server):
    def command(self):
        return [sys.executable, "-m", "moto.server", "--host", HOST, "--port", self.port]

    def options(self):
        return {"env": {"PATH": os.environ["PATH"], **ISOLATED}}

    @property
    def url(self):
        return f"http://{HOST}:{self.port}"

    def client(self, service):
        return botocore.session.Session().create_client(
            service,
            "us-east-1",
            endpoint_url=self.url,
            aws_access_key_id="id",
            aws_secret_access_key="secret",
        )

    def queue(self, visibility=60, suffix=""):
        return Queue(self, f"Q-{uuid.uuid4().hex}{suffix}", visibility)


class Queue:
    def __init__(self, server, name, visibility):
        self.client = server.client("sqs")
        fifo = {"FifoQueue": "true"} if name.endswith(".fifo") else {}
        made = self.client.create_queue(
            QueueName=name, Attributes={"VisibilityTimeout": str(visibility)} | fifo
        )
        self.address = made["QueueUrl"]
        self.url = self.address.replace("http://", "sqs://")
        self.remote = {"url": self.url, "endpoint": server.url, "access_key": "id", "secret_key": "secret"}

    def send(self, *bodies):
        texts = [body.decode() if isinstance(body, bytes) else json.dumps(body) for body in bodies]
        for start in range(0, len(texts), 10):
            entries = [
                {"Id": str(n), "MessageBody": text} for n, text in enumerate(texts[start : start + 10])
            ]
            self.client.send_message_batch(QueueUrl=self.address, Entries=entries)

    def count(self):
        """How many messages have not been deleted."""
        names = ["ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible"]
        found = self.client.get_queue_attributes(QueueUrl=self.address, AttributeNames=names)
        return sum(map(int, found["Attributes"].values()))

    def close(self):
        self.client.close()

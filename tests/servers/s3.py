"""A private S3 server (SeaweedFS).

    with S3() as s3:
        bucket = s3.bucket()
        bucket.store.put("a.txt", b"hello")      # an obstore client
        bucket.url + "a.txt"                     # s3://name/a.txt
        s3.endpoint, s3.access_key, s3.secret_key, s3.region

Always give a client these keys: without any, S3 libraries look for a cloud's metadata service.
"""

import http.client
import json
import uuid
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from obstore.store import S3Store

from tests.servers.base import HOST, Server, free_port, listening, program


class Bucket(NamedTuple):
    """An empty bucket that no other test sees."""

    server: "S3"
    name: str
    url: str
    store: S3Store


class S3(Server):
    """SeaweedFS's master, volume server, filer and S3 gateway in one process."""

    access_key = "pump-access-key"
    secret_key = "s3-secret"
    region = "us-east-1"

    def __init__(self):
        super().__init__()
        self.endpoint = f"http://{HOST}:{self.port}"
        others = ["master.port", "volume.port", "filer.port"]
        others += [f"{name}.grpc" for name in [*others, "s3.port"]]
        self._ports = {name: free_port() for name in others}

    def command(self):
        credentials = [{"accessKey": self.access_key, "secretKey": self.secret_key}]
        identity = {"name": "pump", "credentials": credentials, "actions": ["Admin"]}
        flags = {
            "dir": self.home,
            "ip": HOST,
            "master.peers": "none",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 1000,
            "volume.minFreeSpace": "10MiB",
            "volume.preStopSeconds": 0,
            "filer.localSocket": self.home / "filer.socket",
            "s3": "true",
            "s3.config": self.write("s3.json", json.dumps({"identities": [identity]})),
            "s3.localSocket": self.home / "s3.socket",
            "s3.port": self.port,
            "s3.port.iceberg": 0,
            **self._ports,
        }
        return [program("weed"), "server", *(f"-{name}={value}" for name, value in flags.items())]

    def options(self):
        return {"env": {"HOME": str(self.home)}}

    def ready(self):
        # A trial write would cost time: once a volume exists, a new master makes no more for 15 s.
        return listening(self.port) and b"DataNodes" in self._call("master.port", "GET", "/dir/status")[1]

    def close(self):
        super().close()
        for port in self._ports.values():
            for socket in Path("/tmp").glob(f"seaweedfs-*-grpc-{port}.sock"):
                socket.unlink()

    def _call(self, service, method, path):
        with closing(http.client.HTTPConnection(HOST, self._ports[service], timeout=60)) as connection:
            connection.request(method, path)
            response = connection.getresponse()
            return response.status, response.read()

    def bucket(self):
        self.start()
        name = f"b{uuid.uuid4().hex[:12]}"
        status, _ = self._call("filer.port", "POST", f"/buckets/{name}/")  # a bucket is a filer's folder
        if status != 201:
            raise RuntimeError(f"could not make a bucket ({status}):\n{self.log[-2000:]}")
        store = S3Store(
            name,
            endpoint=self.endpoint,
            access_key_id=self.access_key,
            secret_access_key=self.secret_key,
            region=self.region,
            client_options={"allow_http": True},
        )
        return Bucket(self, name, f"s3://{name}/", store)

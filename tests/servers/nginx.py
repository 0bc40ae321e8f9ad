"""A private nginx that serves one directory over HTTP and HTTPS.

    with Nginx() as nginx:
        (nginx.directory / "a.txt").write_text("hello")
        nginx.url + "a.txt"              # or tls_url, trusting nginx.tls.ca
        nginx.url + "basic/a.txt"        # the same file, for nginx.user and nginx.password
        nginx.url + "token/a.txt"        # the same file, for "Authorization: Bearer" and nginx.token
        nginx.requests()                 # the access log
        nginx.stop(); nginx.start()

Directories have index pages. `Nginx("location /busy/ { return 429; }")` adds to the server block.
"""

import json
from typing import NamedTuple

from tests.servers.base import HOST, ROOT, Server, free_port, program
from tests.servers.tls import Certificates


class Request(NamedTuple):
    """A line of the access log. Requests on one kept-alive connection share its number."""

    connection: int
    method: str
    uri: str
    status: int
    sent: int
    range: str
    authorization: str


LOG_FORMAT = (
    '[$connection,"$request_method","$request_uri",$status,$body_bytes_sent,'
    '"$http_range","$http_authorization"]'
)


class Nginx(Server):
    """An HTTP origin."""

    user = "reader"
    password = "nginx-secret"
    token = "nginx-token"

    def __init__(self, directives=""):
        super().__init__()
        self.directives = directives
        self.directory = self.home / "files"
        self.directory.mkdir()
        self.tls = Certificates(self.home)
        self.tls_port = free_port()
        self.url = f"http://{HOST}:{self.port}/"
        self.tls_url = f"https://{HOST}:{self.tls_port}/"
        self.write("passwords", f"{self.user}:{{PLAIN}}{self.password}\n")

    def command(self):
        configuration = self.write("nginx.conf", self._configuration())
        return [program("nginx"), "-p", self.home, "-c", configuration, "-e", "stderr"]

    def _configuration(self):
        temporary = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        return f"""
{"user root;" if ROOT else ""}
daemon off;
pid nginx.pid;
error_log stderr;
events {{ worker_connections 1000; }}
http {{
    {" ".join(f"{name}_temp_path temporary;" for name in temporary)}
    log_format requests escape=json '{LOG_FORMAT}';
    access_log access.log requests;
    default_type application/octet-stream;
    sendfile on;
    server {{
        listen {HOST}:{self.port};
        listen {HOST}:{self.tls_port} ssl;
        ssl_protocols TLSv1.2 TLSv1.3;
        ssl_certificate {self.tls.certificate};
        ssl_certificate_key {self.tls.key};
        root {self.directory};
        autoindex on;
        log_not_found off;
        location /basic/ {{
            alias {self.directory}/;
            auth_basic "files";
            auth_basic_user_file passwords;
        }}
        location /token/ {{
            alias {self.directory}/;
            if ($http_authorization != "Bearer {self.token}") {{ return 401; }}
        }}
        {self.directives}
    }}
}}
"""

    def requests(self):
        """Finished requests, oldest first. nginx writes each line just after it has answered."""
        lines = (self.home / "access.log").read_text(errors="surrogateescape").split("\n")[:-1]
        return [Request(*json.loads(line)) for line in lines]

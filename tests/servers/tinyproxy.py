"""A private HTTP proxy, which also tunnels HTTPS.

    with Tinyproxy() as proxy:
        proxy.url
        proxy.requests()                 # ["GET http://127.0.0.1:8080/a.txt", "CONNECT 127.0.0.1:8443"]

`Tinyproxy("BasicAuth name secret")` adds to the configuration.
"""

import re

from tests.servers.base import HOST, Server, program


class Tinyproxy(Server):
    """A forward proxy that lists what it was asked for."""

    def __init__(self, directives=""):
        super().__init__()
        self.directives = directives
        self.url = f"http://{HOST}:{self.port}"

    def command(self):
        configuration = f"Listen {HOST}\nPort {self.port}\nLogLevel Connect\n{self.directives}\n"
        return [program("tinyproxy"), "-d", "-c", self.write("tinyproxy.conf", configuration)]

    def requests(self):
        return re.findall(r"Request \(file descriptor \d+\): (\S+ \S+)", self.log)

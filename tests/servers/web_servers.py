"""Private web servers other than nginx. Each serves `directory` at `url`, with its own index pages."""

import os
import sys

from tests.servers.base import HOST, Server, program


class WebServer(Server):
    """An HTTP origin."""

    def __init__(self):
        super().__init__()
        self.home.chmod(0o755)  # Apache does not serve as root
        self.directory = self.home / "files"
        self.directory.mkdir()
        self.url = f"http://{HOST}:{self.port}/"

    def options(self):
        """The zone is far west of UTC, where a new file's listed time looks old."""
        return {"env": {**os.environ, "TZ": "HST10", "HOME": str(self.home)}}


class Apache(WebServer):
    """Apache httpd. `index_options` chooses between a table, preformatted text and a bare list."""

    def __init__(self, index_options="FancyIndexing HTMLTable"):
        super().__init__()
        self.index_options = index_options

    def command(self):
        modules = "".join(
            f"LoadModule {name}_module /usr/lib/apache2/modules/mod_{name}.so\n"
            for name in ("mpm_event", "authz_core", "dir", "autoindex")
        )
        configuration = f"""{modules}
ServerName localhost
Listen {HOST}:{self.port}
PidFile httpd.pid
ErrorLog server.log
DocumentRoot {self.directory}
Options Indexes FollowSymLinks
IndexOptions {self.index_options}
"""
        return [program("apache2"), "-DFOREGROUND", "-d", self.home, "-f", self.write("conf", configuration)]


class Lighttpd(WebServer):
    """lighttpd."""

    def command(self):
        configuration = f"""
server.modules = ("mod_dirlisting")
server.bind = "{HOST}"
server.port = {self.port}
server.document-root = "{self.directory}"
server.stat-cache-engine = "disable"
dir-listing.activate = "enable"
"""
        return [program("lighttpd"), "-D", "-f", self.write("conf", configuration)]


class Caddy(WebServer):
    """Caddy, with no admin port and no certificates."""

    def command(self):
        configuration = f"""{{
    admin off
    auto_https off
}}
http://{HOST}:{self.port} {{
    bind {HOST}
    root * {self.directory}
    file_server browse
}}
"""
        return [program("caddy"), "run", "--config", self.write("Caddyfile", configuration)]


class PythonServer(WebServer):
    """Python's http.server, whose pages show nothing but names."""

    def command(self):
        return [sys.executable, "-m", "http.server", "--bind", HOST, "--directory", self.directory, self.port]

"""Run Sarracenia (sr3) as a separate process, in a home directory of its own.

    sr3 = Sr3(tmp_path / "sr3", vhost, ca=nginx.tls.ca, openssh=openssh)
    sr3.post(nginx.directory, nginx.tls_url, ["obs/a.txt"], format="v02")
    with sr3.subscribe(tmp_path / "data", exchange="xs_pump") as subscriber:
        subscriber.eventually((tmp_path / "data/obs/a.txt").exists)

Instances are started directly and ended by process id, because `sr3 stop` ends every sr3 process of the
user, whoever started it.
"""

import importlib.util
import os
import sys
from pathlib import Path

from tests.support.process import Process

PACKAGE = Path(importlib.util.find_spec("sarracenia").origin).parent
PREFIXES = {"v02": "v02.post", "v03": "v03"}


class Sr3:
    """An sr3 user, with logins to one broker and, if given, trust in an HTTPS origin and a key for SFTP."""

    def __init__(self, home, vhost, *, ca=None, openssh=None, broker_port=None):
        self.home = home
        self.vhost = vhost
        self.broker = vhost.address(password=None, port=broker_port)
        self.env = {"HOME": str(home), "PATH": os.environ["PATH"], "LANG": "C.UTF-8"}
        if ca:
            self.env["SSL_CERT_FILE"] = str(ca)
        credentials = [vhost.address(port=broker_port)]
        if openssh:
            credentials.append(f"{openssh.login_url}/ ssh_keyfile={openssh.key}")
        self._write("credentials.conf", *credentials)

    def _write(self, name, *lines):
        path = self.home / ".config/sr3" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n".join(lines) + "\n")

    def post(self, directory, base_url, rel_paths, *, format="v03", exchange="xpublic", options=""):
        """Announce files below a directory with `sr3_post`, and return when it is done."""
        self._write(
            "post/files.conf",
            f"post_broker {self.broker}",
            f"post_exchange {exchange}",
            f"post_baseUrl {base_url}",
            f"post_baseDir {directory}",
            f"post_format {format}",
            f"post_topicPrefix {PREFIXES[format]}",
            options,
        )
        command = [sys.executable, "-m", "sarracenia.sr_post", "--config", "files", "--path"]
        command += [directory / rel_path for rel_path in rel_paths]
        with Process(command, self.home / "post.log", self.env) as poster:
            assert poster.wait() == 0, poster.log

    def instance(self, name, configuration, number=1):
        """A process, not yet started, for a configuration such as "subscribe/files"."""
        self._write(f"{name}.conf", f"broker {self.broker}", "logStdout True", configuration)
        command = [sys.executable, PACKAGE / "instance.py", "--no", number, "start", name]
        return Process(command, self.home / f"{name.replace('/', '-')}-{number}.log", self.env)

    def subscribe(self, directory, *, format="v03", exchange="xpublic", queue="q_sr3", options=""):
        """A subscriber that mirrors into a directory. Its queue is bound by the time this returns."""
        self.vhost.bind(queue, exchange, f"{PREFIXES[format]}.#")
        configuration = f"""
exchange {exchange}
topicPrefix {PREFIXES[format]}
queueName {queue}
{options}
subtopic #
mirror True
directory {directory}
accept .*
"""
        return self.instance("subscribe/files", configuration)

"""A private OpenSSH that offers SFTP to the current user, by key.

with OpenSSH() as openssh:
    (openssh.directory / "a.txt").write_text("hello")
    openssh.url + "a.txt"            # sftp://user@127.0.0.1:port/absolute/directory/a.txt
    openssh.login_url                # the same with no path, for a [[remote]]
    openssh.key, openssh.known_hosts
    openssh.logins()
    openssh.stop(); openssh.start()  # stopping also cuts open sessions
"""

import os
import pwd
import subprocess

from tests.servers.base import HOST, ROOT, Server, program


class OpenSSH(Server):
    """An SFTP origin or destination, with OpenSSH's default limits on sessions and logins."""

    def __init__(self, forbidden=""):
        """`forbidden` lists the SFTP requests to refuse, as in "fstat,rename"."""
        super().__init__()
        self._sftp = f"internal-sftp -P {forbidden}" if forbidden else "internal-sftp"
        self.user = pwd.getpwuid(os.geteuid()).pw_name
        self.directory = self.home / "files"
        self.directory.mkdir()
        self.login_url = f"sftp://{self.user}@{HOST}:{self.port}"
        self.url = f"{self.login_url}{self.directory}/"
        self.key = self._make_key("client_key")
        self._host_key = self._make_key("host_key")
        self.known_hosts = self.home / "known_hosts"
        self.trust_on(self.port)

    def _make_key(self, name):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.home / name], check=True)
        return self.home / name

    def trust_on(self, port):
        """Add this server's key to `known_hosts` under a port, such as a relay's."""
        with self.known_hosts.open("a") as file:
            file.write(f"[{HOST}]:{port} {self._host_key.with_suffix('.pub').read_text()}")

    def command(self):
        if ROOT:
            os.makedirs("/run/sshd", exist_ok=True)  # sshd insists on it, and only its service makes it
        configuration = f"""
ListenAddress {HOST}:{self.port}
HostKey {self._host_key}
AuthorizedKeysFile {self.key}.pub
AuthenticationMethods publickey
StrictModes no
PidFile none
DisableForwarding yes
Subsystem sftp internal-sftp
ForceCommand {self._sftp}
"""
        return [program("sshd"), "-D", "-e", "-f", self.write("sshd_config", configuration)]

    def logins(self):
        return self.log.count("Accepted publickey")

"""A second host for jobs: a private OpenSSH with a shell, a home of its own, and a Python without pump.

with SshHost() as host:
    host.login_url, host.key, host.known_hosts
    host.directory                   # its home
    host.python
"""

import sysconfig
import venv

from tests.servers.openssh import OpenSSH


class SshHost(OpenSSH):
    """Its login prints a greeting with no line end, as careless profiles do."""

    def __init__(self):
        super().__init__()
        self.login_url = self.login_url.replace("sftp://", "ssh://")
        venv.create(self.home / "science", symlinks=True)
        self.python = self.home / "science/bin/python"
        # A directory that is added in this way brings its libraries, but no editable install.
        [packages] = self.home.glob("science/lib/*/site-packages")
        (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))

    def command(self):
        command = super().command()
        login = f'export HOME={self.directory}; cd; printf Welcome; exec sh -c "$SSH_ORIGINAL_COMMAND"'
        file = self.home / "sshd_config"
        file.write_text(file.read_text().replace("ForceCommand internal-sftp", f"ForceCommand {login}"))
        return command

    def remote(self, port=None):
        """The text of its [[remote]], which may be reached through a relay's port."""
        url = self.login_url.replace(f":{self.port}", f":{port or self.port}")
        return f'[[remote]]\nurl = "{url}"\nkey = "{self.key}"\nknown_hosts = "{self.known_hosts}"\n'

"""Private FTP servers other than vsftpd. Each serves `directory` at `url`, for the login in `remote`.

Debian lets only one FTP server be installed, so .ci/install-debian unpacks these below .venv/debian.
"""

import os
import subprocess

import pytest

from tests.servers.base import HOST, PROJECT, ROOT, Server, program

UNPACKED = PROJECT / ".venv/debian/usr"
USER, PASSWORD = "feed", "ftp-secret"
UID, GID = (65534, 65534) if ROOT else (os.getuid(), os.getgid())


class FtpServer(Server):
    """An origin or destination with one virtual user."""

    scheme = "ftp"

    def __init__(self):
        super().__init__()
        self.home.chmod(0o755)
        self.directory = self.home / "files"
        self.directory.mkdir()
        os.chown(self.directory, UID, GID)
        self.url = f"{self.scheme}://{USER}@{HOST}:{self.port}{self.directory}/"
        self.remote = {"url": self.url, "password": PASSWORD}
        hashing = ["openssl", "passwd", "-6", PASSWORD]
        self.hashed = subprocess.run(hashing, check=True, capture_output=True, text=True).stdout.strip()


class ProFtpd(FtpServer):
    """ProFTPD. `directives` adds to its configuration."""

    def __init__(self, directives=""):
        super().__init__()
        self.directives = directives

    def command(self):
        passwords = self.write("passwd", f"{USER}:{self.hashed}:{UID}:{GID}::{self.directory}:/bin/sh\n")
        passwords.chmod(0o600)
        configuration = f"""
ModulePath {UNPACKED}/lib/proftpd
ServerType standalone
DefaultAddress {HOST}
SocketBindTight on
UseIPv6 off
UseReverseDNS off
Port {self.port}
PidFile {self.home}/pid
ScoreboardFile {self.home}/scoreboard
DelayEngine off
DelayTable none
WtmpLog off
TransferLog none
AuthOrder mod_auth_file.c
AuthUserFile {passwords}
RequireValidShell off
UseFtpUsers off
AllowOverwrite on
{self.directives}
"""
        return [program("proftpd", UNPACKED / "sbin"), "-n", "-c", self.write("proftpd.conf", configuration)]


class ProFtpdSftp(ProFtpd):
    """ProFTPD's mod_sftp."""

    scheme = "sftp"

    def __init__(self, directives=""):
        super().__init__()
        key = self.home / "host_key"
        subprocess.run(["ssh-keygen", "-q", "-t", "ecdsa", "-m", "PEM", "-N", "", "-f", key], check=True)
        known = self.write("known_hosts", f"[{HOST}]:{self.port} {key.with_suffix('.pub').read_text()}")
        self.remote["known_hosts"] = known
        self.directives = f"LoadModule mod_sftp.c\nSFTPEngine on\nSFTPHostKey {key}\n{directives}"


class PureFtpd(FtpServer):
    """Pure-FTPd, which starts only as root."""

    def __init__(self, *arguments):
        if not ROOT:
            pytest.skip("Pure-FTPd starts only as root")
        super().__init__()
        self.arguments = arguments

    def command(self):
        users = self.write("passwd", f"{USER}:{self.hashed}:{UID}:{GID}::{self.directory}::::::::::::\n")
        database = self.home / "users.pdb"
        subprocess.run([program("pure-pw", UNPACKED / "bin"), "mkdb", database, "-f", users], check=True)
        options = ["-S", f"{HOST},{self.port}", "-l", f"puredb:{database}", "-g", self.home / "pid"]
        return [program("pure-ftpd", UNPACKED / "sbin"), *options, "-E", "-H", "-f", "none", *self.arguments]

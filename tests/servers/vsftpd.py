"""A private vsftpd: FTP and explicit FTPS on one port, for reading and writing.

    with Vsftpd() as vsftpd:
        (vsftpd.directory / "a.txt").write_text("hello")
        vsftpd.url + "a.txt"             # ftp://ftp@127.0.0.1:port/absolute/directory/a.txt
        vsftpd.user, vsftpd.password     # a login starts in `directory`
        vsftpd.tls_url, vsftpd.tls.ca
        vsftpd.log                       # every command and reply

`Vsftpd("require_ssl_reuse=NO")` adds to the configuration; the later of two lines wins.
"""

import secrets

from tests.servers.base import HOST, Server, program
from tests.servers.tls import Certificates


class Vsftpd(Server):
    """An FTP origin or destination.

    Without a system account, the only login is the anonymous one, here with a password that is checked.
    """

    user = "ftp"

    def __init__(self, directives="", password=None):
        super().__init__()
        self.directives = directives
        self.password = password or secrets.token_hex(8)
        self.directory = self.home / "files"
        self.directory.mkdir()
        self.tls = Certificates(self.home)
        self.login_url = f"ftp://{self.user}@{HOST}:{self.port}"
        self.url = f"{self.login_url}{self.directory}/"
        self.tls_url = self.url.replace("ftp:", "ftps:", 1)
        self._passwords = self.write("passwords", f"{self.password}\n")

    def command(self):
        configuration = f"""
listen=YES
listen_address={HOST}
listen_port={self.port}
run_as_launching_user=YES
isolate=NO
isolate_network=NO
seccomp_sandbox=NO
max_per_ip=0
anonymous_enable=YES
secure_email_list_enable=YES
email_password_file={self._passwords}
delay_failed_login=0
anon_root={self.directory}
anon_umask=022
anon_world_readable_only=NO
write_enable=YES
anon_upload_enable=YES
anon_mkdir_write_enable=YES
anon_other_write_enable=YES
ssl_enable=YES
allow_anon_ssl=YES
ssl_ciphers=HIGH
rsa_cert_file={self.tls.certificate}
rsa_private_key_file={self.tls.key}
xferlog_enable=YES
log_ftp_protocol=YES
vsftpd_log_file={self.home / "server.log"}
{self.directives}
"""
        return [program("vsftpd"), self.write("vsftpd.conf", configuration)]

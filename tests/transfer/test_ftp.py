import pytest

from pump.config.endpoint import Endpoint
from pump.errors import PermanentError, TransientError
from pump.testing.contracts.transfers import OLD, fetch
from pump.transfer.ftp import session
from pump.transfer.ftp.listing import Row, parse_list, parse_mlsd
from tests.servers.vsftpd import Vsftpd
from tests.transfer.support import chunks


def remote_for(server, url=None):
    (server.directory / "a").write_text("a")
    return {"url": url or server.url, "password": server.password, "ca": server.tls.ca}


async def test_one_login_serves_transfers_in_turn(vsftpd, connect):
    clients = connect(remote_for(vsftpd))
    for _ in range(3):
        assert await fetch(clients, vsftpd.url + "a") == b"a"
        with pytest.raises(TransientError, match="550"):
            await fetch(clients, vsftpd.url + "missing")
    assert vsftpd.log.count("OK LOGIN") == 1


async def test_a_name_cannot_add_a_command(vsftpd, connect):
    with pytest.raises(PermanentError, match="line break"):
        await fetch(connect(remote_for(vsftpd)), vsftpd.url + "b%0D%0ADELE%20a")
    assert (vsftpd.directory / "a").exists()


async def test_an_old_server_with_only_pasv_works(stack, connect):
    server = stack.enter_context(Vsftpd("cmds_denied=EPSV,SIZE,MDTM"))
    assert await fetch(connect(remote_for(server)), server.url + "a") == b"a"


async def test_tls_starts_at_once_on_the_port_for_implicit_ftps(stack, connect, monkeypatch):
    server = stack.enter_context(Vsftpd("implicit_ssl=YES"))
    monkeypatch.setattr(session, "IMPLICIT_TLS_PORT", server.port)
    assert await fetch(connect(remote_for(server, server.tls_url)), server.tls_url + "a") == b"a"


async def test_a_refusal_to_write_is_an_error_and_keeps_the_old_file(stack, connect):
    server = stack.enter_context(Vsftpd("cmds_denied=DELE,RNTO"))
    client = connect(remote_for(server)).get(Endpoint.parse(server.url))
    with pytest.raises(TransientError, match="550"):
        await client.remove(server.url + "a")
    with pytest.raises(TransientError, match="550"):
        await client.upload(server.url + "a", chunks(b"new"), mtime=None)
    assert (server.directory / "a").read_text() == "a"


@pytest.mark.parametrize(
    ("parse", "line", "row"),
    [
        (parse_mlsd, "Type=file;Size=5;Modify=20231114221320.5; A b; ", Row("file", "A b; ", 5, OLD)),
        (parse_mlsd, "type=dir; d", Row("directory", "d")),
        (parse_mlsd, "type=cdir; /here", Row("other", "/here")),
        (parse_mlsd, "type=OS.unix=symlink; l", Row("link", "l")),
        (
            parse_list,
            "-rw-r--r-- 1 me 5 Jan  2  2020 7 Jan 3 2021 x",
            Row("file", "7 Jan 3 2021 x", 5, when="Jan  2  2020"),
        ),
        (parse_list, "01-02-26  03:04PM       512 a b", Row("file", "a b", 512, when="01-02-26  03:04PM")),
        (parse_list, "01-02-26  03:04PM  <DIR>    d", Row("directory", "d", when="01-02-26  03:04PM")),
        (parse_list, "total 12", Row("other", "")),
    ],
)
def test_the_listings_of_other_servers_are_read(parse, line, row):
    assert parse(line) == row


def test_a_line_that_is_not_understood_is_not_skipped():
    with pytest.raises(ValueError, match="JAN"):
        parse_list("A.TXT;1  2  2-JAN-2026")

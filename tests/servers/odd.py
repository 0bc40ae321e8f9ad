"""Servers within the test's own loop, for behaviour that no Debian package can be set to show."""

import asyncio
import contextlib
import html
import os
import socket
import time
from urllib.parse import quote

import asyncssh
from aiohttp import web

from tests.servers.base import HOST, free_port


def nginx_row(path, zone=0):
    status = path.lstat()
    when = time.strftime("%d-%b-%Y %H:%M", time.gmtime(status.st_mtime + zone))
    return f"{bare_row(path)} {when} {'-' if path.is_dir() else status.st_size}\n"


def bare_row(path):
    return f'<a href="{quote(path.name)}{"/" if path.is_dir() else ""}">{html.escape(path.name)}</a>'


def slashless_row(path):
    return f'<a href="{quote(path.name)}">{html.escape(path.name)}</a>\n'


def iis_row(path):
    status = path.lstat()
    when = time.strftime("%m/%d/%Y  %I:%M %p", time.gmtime(status.st_mtime))
    return f"<br>{when}  {'&lt;dir&gt;' if path.is_dir() else status.st_size} {slashless_row(path)}"


class OddWeb:
    """Serves a directory. `row` writes each line of an index, and `refuse` may give any request a status."""

    def __init__(self, directory, row=nginx_row, refuse=lambda request: None):
        self.directory, self.row, self.refuse = directory, row, refuse
        self.requests = []
        self.port = free_port()
        self.url = f"http://{HOST}:{self.port}/"

    async def __aenter__(self):
        self._runner = web.ServerRunner(web.Server(self._answer, access_log=None))
        await self._runner.setup()
        await web.TCPSite(self._runner, HOST, self.port).start()
        return self

    async def __aexit__(self, *exception):
        await self._runner.cleanup()

    def paths(self, method):
        return [path for each, path in self.requests if each == method]

    async def _answer(self, request):
        self.requests.append((request.method, request.path))
        path = self.directory / request.path.lstrip("/")
        status = self.refuse(request)
        if status := await status if asyncio.iscoroutine(status) else status:
            return web.Response(status=status, text="<html>Sorry</html>")
        if path.is_dir() and not request.path.endswith("/"):
            return web.Response(status=301, headers={"Location": f"{request.raw_path}/"})
        if path.is_dir():
            rows = "".join(map(self.row, sorted(path.iterdir())))
            return web.Response(text=f"<h1>Index of here</h1><hr>{rows}<hr>", content_type="text/html")
        return web.FileResponse(path) if path.is_file() else web.Response(status=404)


def unix_line(path, when="Sep  9  2001"):
    return f"{'d' if path.is_dir() else '-'}rwxr-xr-x 1 0 0 {path.stat().st_size} {when} {path.name}"


class OddFtp:
    """Serves a directory by LIST and NLST. `replies(command, place)` may answer any command itself."""

    def __init__(self, directory, line=unix_line, replies=lambda command, place: None):
        self.directory, self.line, self.replies = directory, line, replies
        self.commands = []
        self._closing = contextlib.ExitStack()
        self._sessions = []

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, HOST, 0)
        self.url = f"ftp://{HOST}:{self._server.sockets[0].getsockname()[1]}/"
        self.remote = {"url": self.url}
        return self

    async def __aexit__(self, *exception):
        self._server.close()
        for session in self._sessions:
            session.cancel()
        await asyncio.gather(*self._sessions, return_exceptions=True)

    async def _serve(self, reader, writer):
        self._sessions.append(asyncio.current_task())
        arrivals, state = asyncio.Queue(), {"cwd": self.directory}
        passive = await asyncio.start_server(lambda *pair: arrivals.put_nowait(pair), HOST, 0)
        state["port"] = passive.sockets[0].getsockname()[1]
        writer.write(b"220 Hello\r\n")
        try:
            while command := (await reader.readline()).decode().strip():
                self.commands.append(command)
                verb, _, argument = command.partition(" ")
                place = self.directory / argument[1:] if argument[:1] == "/" else state["cwd"]
                data = await arrivals.get() if verb in ("MLSD", "LIST", "NLST", "RETR", "STOR") else None
                with contextlib.closing(data[1]) if data else contextlib.nullcontext():
                    reply = self.replies(command, place)
                    if data and not reply and verb != "MLSD":
                        writer.write(b"150 Go\r\n")
                        reply = await self._transfer(verb, place, *data)
                writer.write(f"{reply or self._reply(verb, place, state)}\r\n".encode())
        except (ConnectionError, asyncio.CancelledError):
            pass
        finally:
            writer.close()
            passive.close()
            while not arrivals.empty():
                arrivals.get_nowait()[1].close()

    async def _transfer(self, verb, place, reader, writer):
        if verb == "STOR":
            place.write_bytes(await reader.read())
        elif verb == "RETR":
            writer.write(place.read_bytes())
        else:
            lines = (self.line(path) if verb == "LIST" else path.name for path in sorted(place.iterdir()))
            writer.write("".join(f"{line}\r\n" for line in lines).encode())
        return "226 Done"

    def _reply(self, verb, place, state):
        port = state["port"]
        fixed = {"USER": "230 In", "TYPE": "200 Yes", "NOOP": "200 Yes", "EPSV": f"229 (|||{port}|)"}
        fixed["PASV"] = f"227 (127,0,0,1,{port // 256},{port % 256})"
        if verb == "CWD" and place.is_dir():
            state["cwd"] = place
        elif verb in ("SIZE", "MDTM") and place.is_file():
            when = time.strftime("%Y%m%d%H%M%S", time.gmtime(place.stat().st_mtime))
            return f"213 {when if verb == 'MDTM' else place.stat().st_size}"
        elif verb == "RNFR" and place.exists():
            state["from"] = place
            return "350 And?"
        elif verb == "RNTO" and not place.exists():  # like Apache's, it does not replace
            state["from"].rename(place)
        elif verb == "DELE" and place.is_file():
            place.unlink()
        else:
            return fixed.get(verb, "450 No")
        return "250 Done"


@contextlib.contextmanager
def closed_port():
    """A port of ours on which nothing listens."""
    with socket.socket() as held:
        held.bind((HOST, 0))
        yield held.getsockname()[1]


@contextlib.asynccontextmanager
async def odd_sftp(directory, files):
    """Serve a directory by a subclass of asyncssh's SFTPServer, and give the [[remote]] for it."""

    class Login(asyncssh.SSHServer):
        def begin_auth(self, username):
            return False

    key, known = asyncssh.generate_private_key("ssh-ed25519"), directory.with_name("known_hosts")
    async with asyncssh.listen(
        HOST,
        0,
        server_factory=Login,
        server_host_keys=[key],
        sftp_factory=lambda channel: files(channel, chroot=os.fsencode(directory)),
    ) as listener:
        known.write_text(f"[{HOST}]:{listener.get_port()} {key.export_public_key().decode()}")
        yield {"url": f"sftp://feed@{HOST}:{listener.get_port()}/", "password": "x", "known_hosts": known}

"""Upload bodies, and a scripted HTTP server for answers that nginx will not give."""

import asyncio


async def chunks(*pieces):
    """An exception among the pieces is raised, and a function is awaited."""
    for piece in pieces:
        if isinstance(piece, Exception):
            raise piece
        if callable(piece):
            await piece()
        else:
            yield piece


def answer(status=200, body=b"", **headers):
    headers = {"Content_Length": len(body), **headers}
    lines = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())
    return f"HTTP/1.1 {status} X\r\n{lines}\r\n".encode() + body


class Scripted:
    """Gives its answers in turn. None hangs up instead, and one that says "close" hangs up afterwards."""

    def __init__(self, answers):
        self.answers = list(answers)
        self.requests = []

    async def serve(self, reader, writer):
        try:
            while True:
                self.requests.append((await reader.readuntil(b"\r\n\r\n")).decode())
                reply = self.answers.pop(0)
                writer.write(reply or b"")
                if reply is None or b"Connection: close" in reply:
                    break
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        finally:
            writer.close()

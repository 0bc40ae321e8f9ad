"""Writes to an open file, with many requests under way."""

import asyncio
import collections

from asyncssh import SFTPClientFile

from pump.config.endpoint import Endpoint
from pump.transfer.sftp.requests import LEAST_SHARE, SMALLEST_STEP, RequestSize
from pump.transfer.ssh import SftpSession

MOST_UNANSWERED = 4 * 2**20  # bytes of all a server's uploads. What SSH cannot send yet is held in memory


class FileWriter:
    """Sends a file's bytes in order, and waits for an answer only when its window is full."""

    def __init__(
        self, session: SftpSession, target: Endpoint, file: SFTPClientFile, writers: set["FileWriter"]
    ) -> None:
        """`writers` are those at this server that have sent something. They share `MOST_UNANSWERED`."""
        self.sent = 0
        self._session = session
        self._target = target
        self._file = file
        self._writers = writers
        self._requests = collections.deque[asyncio.Task[int]]()
        self._step = RequestSize()
        self._window = SMALLEST_STEP
        self._answered = self._window_began = 0
        file.write_len = 0  # each write is one request, which goes out in its turn

    async def write(self, data: bytes) -> None:
        done = 0
        while done < len(data):
            self._writers.add(self)
            window = min(self._window, max(LEAST_SHARE, MOST_UNANSWERED // len(self._writers)))
            size = min(len(data) - done, self._session.sftp.limits.max_write_len, window // 2)
            while self.sent + size - self._answered > window:
                await self._await_oldest()
            request = self._file.write(data[done : done + size], self.sent)
            self._requests.append(asyncio.create_task(request, name=f"write to {self._target}"))
            self.sent += size
            done += size

    async def flush(self) -> None:
        """Wait until the server has taken all that was sent."""
        while self._requests:
            await self._await_oldest()

    def close(self) -> None:
        """Give up the requests that nobody has waited for."""
        self._writers.discard(self)
        for request in self._requests:
            if not request.cancel() and not request.cancelled():
                request.exception()  # the upload has failed already, so asyncio need not log this

    async def _await_oldest(self) -> None:
        self._answered += await self._session.call(self._target, self._requests.popleft())
        if self._answered - self._window_began >= self._window:
            self._window, self._window_began = self._step.next(), self._answered

"""NEMO_Nowcast's download helper."""

import http.client
import logging
import os
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pump.workflow.workers.worker import WorkerError

TIMEOUT = 120  # for the server's next bytes


def get_web_data(
    file_url: str,
    logger_name: str,
    filepath: Path | None = None,
    session: Any = None,
    chunk_size: int = 100 * 1024,
    wait_exponential_multiplier: float = 2,
    wait_retry_max: float = 256,
    wait_exponential_max: float = 3600,
) -> bytes | None:
    """Download to `filepath`, or return the bytes. `session` is one of the `requests` library.

    After a failure it waits, longer each time. Raise WorkerError when the waits reach `wait_exponential_max`.
    """
    logger = logging.getLogger(logger_name)
    delay, waited = wait_exponential_multiplier, 0.0
    while True:
        try:
            chunks = _chunks(file_url, session, chunk_size)
            if filepath is None:
                return b"".join(chunks)
            _save(chunks, Path(filepath))
            return None
        except (OSError, http.client.HTTPException) as error:  # the errors of requests are OSErrors
            pause = min(delay, wait_retry_max)
            if waited + pause >= wait_exponential_max:
                logger.error("giving up on %s: %s", file_url, error)
                raise WorkerError(f"cannot download {file_url}: {error}") from None
            logger.debug("%s: %s; trying again in %s s", file_url, error, pause)
        time.sleep(pause)
        delay, waited = pause * wait_exponential_multiplier, waited + pause


def _chunks(url: str, session: Any, size: int) -> Iterator[bytes]:
    if session is not None:
        with session.get(url, stream=True, timeout=TIMEOUT) as response:
            response.raise_for_status()
            yield from response.iter_content(chunk_size=size)
        return
    with urllib.request.urlopen(url, timeout=TIMEOUT) as response:
        while chunk := response.read(size):
            yield chunk
        if lacking := getattr(response, "length", None):  # a sized read takes a cut for the end
            raise http.client.IncompleteRead(b"", lacking)


def _save(chunks: Iterator[bytes], file: Path) -> None:
    """The name never holds part of a file."""
    part = file.with_name(f".{file.name}.{os.getpid()}.part")
    try:
        with part.open("wb") as stream:
            stream.writelines(chunks)
        part.replace(file)
    finally:
        part.unlink(missing_ok=True)

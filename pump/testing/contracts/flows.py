"""What every source and every destination promises. Both are tried in a running pump."""

import asyncio
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Protocol

import pytest

from pump import Kind, Pump, Settings
from pump.announcement import Announcement, Operation

FILES = {"a": b"first", "deep/é #1?.txt": b"second", "empty": b"", "large": bytes(range(256)) * 5000}
TIMEOUT = 60


async def until(condition: Callable[[], object]) -> None:
    async with asyncio.timeout(TIMEOUT):
        while not condition():
            await asyncio.sleep(0.02)


def files_below(directory: Path) -> dict[str, bytes]:
    paths = (path for path in directory.rglob("*") if path.is_file() and not path.name.startswith(".pump-"))
    return {str(path.relative_to(directory)): path.read_bytes() for path in paths}


class Producer(Protocol):
    """The far side of a source, which a test fills."""

    source: Mapping[str, Any]  # the [[flow.source]] table
    remotes: list[Mapping[str, Any]]

    def put(self, name: str, content: bytes) -> None:
        """Make a file available, and announce it if the source needs that."""


@pytest.mark.asyncio
class SourceContract:
    """Needs the fixture `producer`, which gives an empty `Producer`."""

    async def _run(self, producer: Producer, directory: Path, files: Mapping[str, bytes]) -> list[str]:
        """Run a pump, put these files, and wait for them. Return the URLs of all that it delivered."""
        flow = {"name": "f", "directory": directory / "data", "source": producer.source}
        pump = Pump(Settings(state=directory / "state", flow=flow, remote=producer.remotes))
        delivered: list[str] = []
        with pump.events.listening(
            lambda event: delivered.append(event.subject) if event.kind is Kind.DELIVERED else None
        ):
            async with pump:
                for name, content in files.items():
                    producer.put(name, content)
                await until(lambda: len(delivered) >= len(files))
                await pump.drain()
        return delivered

    async def test_each_file_arrives_whole_and_once(self, producer: Producer, tmp_path: Path) -> None:
        assert len(await self._run(producer, tmp_path, FILES)) == len(FILES)
        assert files_below(tmp_path / "data") == FILES

    async def test_a_restart_misses_nothing_and_repeats_nothing(
        self, producer: Producer, tmp_path: Path
    ) -> None:
        await self._run(producer, tmp_path, {"before": b"1"})
        producer.put("meanwhile", b"2")
        delivered = await self._run(producer, tmp_path, {"after": b"3"})
        if len(delivered) < 2:  # the run ended on the first of the two
            delivered += await self._run(producer, tmp_path, {"later": b"4"})
        assert sorted(url.rpartition("/")[2] for url in delivered if "later" not in url) == [
            "after",
            "meanwhile",
        ]


class Receiver(Protocol):
    """The far side of a destination, which a test reads."""

    send: Mapping[str, Any]  # the [[flow.send]] table
    remotes: list[Mapping[str, Any]]

    def contents(self) -> dict[str, bytes]:
        """Return each stored file's bytes, by its path below the flow's directory."""


@pytest.mark.asyncio
class DestinationContract:
    """Needs the fixture `receiver`, which gives an empty `Receiver`."""

    async def _send(self, receiver: Receiver, directory: Path, files: Mapping[str, bytes | None]) -> None:
        """Run a pump that sends these files, or for None a removal. It remembers no earlier run's files."""
        origin, announcements = directory / "origin", []
        for name, content in files.items():
            (origin / name).parent.mkdir(parents=True, exist_ok=True)
            (origin / name).write_bytes(content or b"")
            operation = Operation.REMOVE if content is None else Operation.CREATE
            announcements.append(
                Announcement(base_url=f"file://{origin}", rel_path=name, operation=operation)
            )
        flow = {
            "name": "f",
            "directory": directory / "data",
            "origins": [f"file://{origin}"],
            "operations": ["create", "remove"],
            "remember": 0,
            "send": receiver.send,
        }
        async with Pump(Settings(state=directory / "state", flow=flow, remote=receiver.remotes)) as pump:
            await pump.announce(*announcements)
            await pump.drain()

    async def test_each_file_is_stored_whole(self, receiver: Receiver, tmp_path: Path) -> None:
        await self._send(receiver, tmp_path, FILES)
        assert receiver.contents() == FILES

    async def test_a_repeat_does_no_harm_and_a_new_version_replaces_the_old(
        self, receiver: Receiver, tmp_path: Path
    ) -> None:
        await self._send(receiver, tmp_path, {"a": b"old", "b": b"same"})
        await self._send(receiver, tmp_path, {"a": b"newer", "b": b"same"})
        assert receiver.contents() == {"a": b"newer", "b": b"same"}

    async def test_a_removal_is_obeyed(self, receiver: Receiver, tmp_path: Path) -> None:
        await self._send(receiver, tmp_path, {"a": b"a", "b": b"b"})
        await self._send(receiver, tmp_path, {"a": None, "never sent": None})
        assert receiver.contents() == {"b": b"b"}

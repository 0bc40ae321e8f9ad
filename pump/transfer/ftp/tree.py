"""Lists directories on an FTP server, by whichever of MLSD, LIST and NLST it knows."""

import dataclasses
import os
import posixpath
import re
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager

from pump.config.endpoint import Endpoint
from pump.errors import NotFoundError, TransientError
from pump.transfer import files
from pump.transfer.base import Entry
from pump.transfer.ftp.listing import Row, parse_list, parse_mlsd, parse_nlst, parse_size, parse_time
from pump.transfer.ftp.session import FtpRefusedError, FtpSession
from pump.transfer.listing import Folder, Link, Subdirectory, Tree, Unreadable, Untyped
from pump.transfer.throttle import Throttle

_PARSERS = {"MLSD": parse_mlsd, "LIST -a": parse_list, "LIST": parse_list, "NLST": parse_nlst}
_FORBIDDEN = re.compile(r"denied|permi|forbidden|not allowed", re.IGNORECASE)
_EMPTY = re.compile(r"no files|no data sets|no members|is empty", re.IGNORECASE)
# With these words, vsftpd and Pure-FTPd report a success that is none.
_CUT_SHORT = re.compile(r"failed to open directory|truncated", re.IGNORECASE)


class FtpTree(Tree):
    """A tree on an FTP server. The times of LIST are too coarse to show a change, so they are only tags."""

    batch = 64

    def __init__(
        self,
        session: Callable[[], AbstractAsyncContextManager[FtpSession]],
        top: Endpoint,
        throttle: Throttle | None,
        *,
        recursive: bool,
    ) -> None:
        super().__init__(self._read_folder, throttle, recursive=recursive)
        self._session = session
        self._top = top

    def _place(self, path: str) -> Endpoint:
        return dataclasses.replace(self._top, path=posixpath.join(self._top.path or "/", path))

    async def _read_folder(self, directory: str) -> Folder:
        place = self._place(directory)
        async with self._session() as session:
            try:
                # LIST would read a path as a pattern, and take one that is missing for an empty directory.
                await session.command(place, f"CWD {place.path}")
            except FtpRefusedError as error:
                raise (error if _FORBIDDEN.search(error.text) else NotFoundError(str(error))) from None
            rows, doubt = await _read_rows(session, place)
        kinds = {"file": Entry, "link": Link, "untyped": Untyped}
        entries = [
            kinds[row.kind](row.name, row.size, row.mtime, row.when) for row in rows if row.kind in kinds
        ]
        if doubt:
            entries.append(Unreadable("", reason=f"{place}: {doubt}"))
        return entries, [row.name for row in rows if row.kind == "directory"]

    async def describe(self, entries: Sequence[Entry]) -> list[Entry | None]:
        if not entries:
            return []
        paths = [self._place(entry.path).path for entry in entries]
        async with self._session() as session:

            async def ask(verb: str, wanted: list[bool]) -> list[str | None]:
                commands = [f"{verb} {path}" for path, want in zip(paths, wanted, strict=True) if want]
                replies = iter(await session.ask_all(self._top, commands))
                return [next(replies) if want else None for want in wanted]

            # Some servers give a directory's size too, so only CWD tells the kind.
            entered = await ask("CWD", [isinstance(entry, Link | Untyped) for entry in entries])
            sizes = await ask("SIZE", [entry.size is None for entry in entries])
            times = await ask("MDTM", [reply is None for reply in entered])
        return list(map(self._described, entries, entered, map(parse_size, sizes), map(parse_time, times)))

    def _described(
        self, entry: Entry, entered: str | None, size: int | None, mtime: float | None
    ) -> Entry | None:
        if entered is not None:
            return None if isinstance(entry, Link) else Subdirectory(entry.path)
        if isinstance(entry, Link) and size is None:
            return Unreadable(entry.path, reason=f"{self._place(entry.path)}: the link leads to no file")
        return Entry(entry.path, entry.size if size is None else size, mtime, None if mtime else entry.tag)


async def _read_rows(session: FtpSession, place: Endpoint) -> tuple[list[Row], str]:
    """Read the current directory. Return its rows, and the reason if there may be more."""
    dialect = session.dialect
    refusals: list[FtpRefusedError] = []
    for command in [dialect.listing] if dialect.listing else _PARSERS:
        try:
            lines = await _read_lines(session, place, command)
        except FtpRefusedError as error:
            refusals.append(error)
            continue
        doubt = f"the server says {session.last_reply!r}" if _CUT_SHORT.search(session.last_reply) else ""
        rows, odd = _parse(command, lines)
        has_names = any(row.name for row in rows)
        if not (dialect.listing or has_names or doubt) and (
            command == "LIST -a" or (odd and command == "MLSD")
        ):
            continue  # it is of no use, or the server has looked for a file named -a
        if has_names or odd:
            dialect.listing = command
        if odd:
            return await _add_names(session, place, rows, odd, doubt)
        return rows, doubt
    if any(_EMPTY.search(refusal.text) for refusal in refusals):
        return [], ""
    # Many servers refuse to list an empty directory, in words of their own.
    for refusal in refusals:
        if _FORBIDDEN.search(refusal.text) or refusal.code in ("425", "521", "522", "530"):
            raise refusal
    said = next((each for each in refusals if each.code not in ("500", "502", "504")), None)
    if said is None:
        raise TransientError(f"{refusals[-1]} to each command that lists a directory")
    return [], f"empty, or may not be listed: the server says {f'{said.code} {said.text}'!r}"


async def _add_names(
    session: FtpSession, place: Endpoint, rows: list[Row], odd: list[str], doubt: str
) -> tuple[list[Row], str]:
    """Find by NLST the names on the lines that were not understood."""
    known, more = {row.name for row in rows}, []
    try:
        lines = await _read_lines(session, place, "NLST")
        more = [row for row in map(parse_nlst, lines) if row.name not in known]
    except FtpRefusedError:
        pass
    if len(more) < len(odd):
        doubt = f"cannot read a line of the listing: {odd[0][:200]!r}"
    return rows + more, doubt


def _parse(command: str, lines: list[str]) -> tuple[list[Row], list[str]]:
    """Return the rows, and the lines that are not understood."""
    rows, odd = [], []
    for line in lines:
        try:
            rows.append(_PARSERS[command](line))
        except ValueError:
            odd.append(line)
    return rows, odd


async def _read_lines(session: FtpSession, place: Endpoint, command: str) -> list[str]:
    listing = bytearray()
    async with session.transfer(place, command) as data:
        while chunk := await data.read():
            listing += chunk
            files.check_listing_size(len(listing), place)
    return [os.fsdecode(line) for line in bytes(listing).splitlines() if line]

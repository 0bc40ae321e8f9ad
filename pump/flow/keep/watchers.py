"""Which kept files a flow that watches their directory has yet to see. Until then it has no item for them."""

import contextlib
import os
from collections.abc import Sequence
from functools import partial

from pump.background import in_thread
from pump.config.flow import Flow
from pump.config.sources import WatchSettings
from pump.fs.deletion import plain_file
from pump.journal import kv, needs
from pump.journal.database import Database, Transaction
from pump.journal.decoding import decode
from pump.journal.kept import LocalFile
from pump.sources.directory.loops import outputs_in
from pump.sources.directory.source import is_ours
from pump.sources.directory.tracker import KnownEntry


async def unseen(database: Database, flows: Sequence[Flow], files: Sequence[LocalFile]) -> dict[str, str]:
    """For each of these files that a watch has not announced as it is, return the flow that needs it."""
    users: dict[str, str] = {}
    for flow in flows:
        for watch in flow.source:
            if isinstance(watch, WatchSettings) and (shown := await in_thread(_shown, flow, watch, files)):
                paths = await database.read(partial(_without_note, watch.namespace(flow.name), shown))
                users |= dict.fromkeys(paths, f'the watch of flow "{flow.name}"')
    return users


def _shown(flow: Flow, watch: WatchSettings, files: Sequence[LocalFile]) -> dict[str, LocalFile]:
    """The files that a watch would announce, by their paths below its directory. This blocks."""
    root, real = os.path.join(os.path.realpath(watch.watch), ""), needs.resolver()
    outputs, shown = outputs_in(flow, watch.url), {}
    for file in files:
        if not (path := real(file.path)).startswith(root):
            continue
        name = path.removeprefix(root)
        is_marker = watch.marker and name.endswith(watch.marker)
        if (watch.recursive or "/" not in name) and not is_marker and not is_ours(name, outputs):
            with contextlib.suppress(OSError):
                if (found := plain_file(path)) and found.is_same_file(file.stamp):
                    shown[name] = file
    return shown


def _without_note(namespace: str, files: dict[str, LocalFile], transaction: Transaction) -> list[str]:
    notes = ((kv.get(transaction, namespace, name), file) for name, file in files.items())
    return [file.path for note, file in notes if not _describes(note, file)]


def _describes(packed: bytes | None, file: LocalFile) -> bool:
    note = None if packed is None else decode(KnownEntry, packed)
    if not isinstance(note, KnownEntry):
        return False
    seen = note.entry_stat
    return seen.size == file.stamp.size and abs((seen.mtime or 0) - file.stamp.mtime_ns / 1e9) < 1e-5

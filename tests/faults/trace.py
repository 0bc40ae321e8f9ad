"""What a power cut could leave, worked out from pump's system calls as strace saw them.

The model is the least that POSIX promises. Bytes are durable once a sync of their file, begun after they were
written, has returned. A name is durable once the same is true of its directory, and the directory's own name
is durable. Which thread syncs, and with which call, does not matter.
"""

import contextlib
import os
import re
import sqlite3
import struct
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

SYNCS = ("fsync", "fdatasync", "syncfs")
WRITES = ("write", "writev", "pwrite64", "sendto", "sendmsg")
NAMINGS = ("?open", "openat", "?mkdir", "mkdirat", "?rename", "?renameat", "renameat2")
TRACED = ",".join(SYNCS + WRITES + NAMINGS)
STRACE = ["strace", "-f", "--seccomp-bpf", "-y", "-xx", "-s", "1000000", "-e", f"trace={TRACED}"]

BASIC_ACK = struct.pack(">HH", 60, 80)


class Call(NamedTuple):
    """A call that succeeded. Times are the numbers of lines in the trace."""

    name: str
    began: int
    ended: int
    path: str  # what it wrote, synced or gave a name to
    data: bytes = b""
    offset: int = 0
    source: str = ""  # of a rename


def read_trace(file):
    calls, unfinished = [], {}
    for now, line in enumerate(file.read_text().splitlines()):
        thread, text = line.split(maxsplit=1)
        began = now
        if text.endswith("<unfinished ...>"):
            unfinished[thread] = now, text.removesuffix(" <unfinished ...>")
            continue
        if text.startswith("<..."):
            began, start = unfinished.pop(thread)
            text = start + text.partition("resumed>")[2]
        if found := re.fullmatch(r"(\w+)\((.*)\) += (\d+)(.*)", text):
            calls += _call(began, now, *found.groups())
    return calls


def _call(began, ended, name, arguments, result, opened):
    def decode(pattern, text):
        return [bytes.fromhex(each.replace("\\x", "")) for each in re.findall(pattern, text)]

    strings = decode(r'"([\\x0-9a-f]*)"', arguments)
    paths = [path.decode() for path in decode(r"<([\\x0-9a-f]+)>", opened or arguments)]
    if name in SYNCS:
        yield Call(name, began, ended, paths[0])
    elif name in WRITES:
        offset = int(arguments.rpartition(",")[2]) if name == "pwrite64" else 0
        yield Call("write", began, ended, paths[0], b"".join(strings)[: int(result)], offset)
    elif name.startswith("rename"):
        yield Call("name", began, ended, strings[1].decode(), source=strings[0].decode())
    elif name.startswith("mkdir"):
        yield Call("name", began, ended, strings[0].decode())
    elif "O_CREAT" in arguments:
        yield Call("name", began, ended, paths[0])


class History:
    """One run of pump in a new `directory`, over AMQP without TLS, in which each file came once."""

    def __init__(self, calls, directory, rel_paths):
        self.directory = directory
        self.rel_paths = rel_paths  # in the order of their messages
        self.syncs = [call for call in calls if call.name in SYNCS]
        self.writes, self.namings = defaultdict(list), {}
        for call in calls:
            if call.name == "write":
                self.writes[call.path].append(call)
            elif call.name == "name":
                self.namings.setdefault(call.path, call)
        self.frames = [frame for writes in self.writes.values() for frame in _amqp_frames(writes)]

    def synced(self, path, change, now):
        return any(
            change.ended < sync.began and sync.ended < now and (sync.path == path or sync.name == "syncfs")
            for sync in self.syncs
        )

    def has_durable_name(self, path, now):
        if path == str(self.directory):
            return True
        parent = os.path.dirname(path)
        return self.synced(parent, self.namings[path], now) and self.has_durable_name(parent, now)

    def journal(self, now, *, unsynced_too):
        """The records of the unfinished items after a cut, if no unsynced write survives, or if all do."""
        with tempfile.TemporaryDirectory() as copy:
            for name in "journal.sqlite", "journal.sqlite-wal":
                path = f"{self.directory}/state/{name}"
                with open(f"{copy}/{name}", "wb") as file:
                    for write in self.writes[path]:
                        if write.began <= now if unsynced_too else self.synced(path, write, now):
                            file.seek(write.offset)
                            file.write(write.data)
            with contextlib.closing(sqlite3.connect(Path(copy, "journal.sqlite"))) as journal:
                if not journal.execute("SELECT 1 FROM sqlite_master WHERE name = 'items'").fetchall():
                    return b""
                return b"".join(record for (record,) in journal.execute("SELECT record FROM items"))

    def acks(self):
        """When each message was acked."""
        times = {}
        for now, kind, payload in self.frames:
            if kind == 1 and payload.startswith(BASIC_ACK):
                tag, multiple = struct.unpack(">Q?", payload[4:])
                for rel_path in self.rel_paths[0 if multiple else tag - 1 : tag]:
                    times.setdefault(rel_path, now)
        return times

    def told(self, rel_path):
        """When the hook, and when the broker, first heard of the file."""
        name, ledger = rel_path.encode(), self.writes[f"{self.directory}/ledger.jsonl"]
        return {
            "hook": next(write.began for write in ledger if name in write.data),
            "republishing": next(now for now, kind, body in self.frames if kind == 3 and name in body),
        }

    def violations(self):
        return {*self._of_landing(), *self._of_acks(), *self._of_forgetting()}

    def _of_landing(self):
        for rel_path in self.rel_paths:
            path = f"{self.directory}/data/{rel_path}"
            rename = self.namings[path]
            if self.writes[path] or not self.writes[rename.source]:
                yield "a file was written under its final name"
            elif not self.synced(rename.source, self.writes[rename.source][-1], rename.began):
                yield "a file was renamed before its bytes were durable"
            for listener, now in self.told(rel_path).items():
                if not self.has_durable_name(path, now):
                    yield f"{listener} came before the file's name was durable"

    def _of_acks(self):
        acks = self.acks()
        assert list(acks) == self.rel_paths
        for now in set(acks.values()):
            if not self.has_durable_name(f"{self.directory}/state/journal.sqlite-wal", now):
                yield "an ack came before the journal's name was durable"
            kept = self.journal(now, unsynced_too=False)
            for rel_path in (rel_path for rel_path, when in acks.items() if when == now):
                if rel_path.encode() not in kept and not self._finished(rel_path, now):
                    yield "an ack came before its item was durable"

    def _of_forgetting(self):
        """At the end of each run of writes to the journal, since any of them may reach the disk unasked."""
        acks, log = self.acks(), f"{self.directory}/state/journal.sqlite-wal"
        times = [write.began for write in self.writes[log]]
        ends = {max((t for t in times if t < sync.began), default=0) for sync in self.syncs}
        for now in ends | {times[-1]}:
            kept = self.journal(now, unsynced_too=True)
            for rel_path, acked in acks.items():
                if acked < now and rel_path.encode() not in kept and not self._finished(rel_path, now):
                    yield "the journal forgot an item before its work was done and durable"

    def _finished(self, rel_path, now):
        path = f"{self.directory}/data/{rel_path}"
        return max(self.told(rel_path).values()) < now and self.has_durable_name(path, now)


def _amqp_frames(writes):
    """The time, kind and payload of each frame, if these are the writes to an AMQP connection."""
    unread = b""
    for write in writes[1:] if writes[0].data == b"AMQP\0\0\x09\x01" else ():
        unread += write.data
        while len(unread) >= 7 and len(unread) >= (end := 8 + int.from_bytes(unread[3:7])):
            yield write.began, unread[0], unread[7 : end - 1]
            unread = unread[end:]

"""Judges from outside whether pump kept its promise. It imports nothing of pump, and reads no journal.

    # In the flow, which mirrors into <directory>/data:  hooks = ["tests.support.checker:Ledger"]
    with Checker(directory / "data", directory / LEDGER, collector.messages) as checker:
        checker.expect(files)                # before they are announced
        feed.announce(files)
        ...
        checker.settle(pump.eventually)      # everything has arrived, and nothing else
        checker.prove_alive(feed, pump.eventually)

While the block is open, a thread watches the final names for partial, invented and outdated files. Any
number of pumps may share the directory and the ledger, and the messages may come from any kind of broker.
"""

import base64
import contextlib
import hashlib
import json
import os
import threading
import time
import uuid
from collections import defaultdict

from tests.support.waiting import TIMEOUT, eventually

LEDGER = "ledger.jsonl"


class Ledger:
    """A hook that writes down, in pump's working directory, the bytes that it finds and was promised."""

    def after_work(self, item):
        if not item.is_file:
            return
        with open(item.path, "rb") as file:
            found = hashlib.file_digest(file, "sha512").hexdigest()
        checksum = item.announcement.checksum
        promised = checksum.digest.hex() if checksum and checksum.method == "sha512" else found
        with open(LEDGER, "ab", buffering=0) as ledger:
            # A kill can tear the line, so the next one must not depend on its end.
            ledger.write(b"\n" + json.dumps([item.local_path, found, promised]).encode())


class Checker:
    """`republished` returns all messages so far. Without it, or without `ledger`, that part is left out.

    `data` may be a destination. Nothing may stay in the `empty` directories, such as one that is discarded
    from or hidden under a mount, and no message may hold one of the `secrets`.
    """

    def __init__(self, data, ledger=None, republished=None, *, empty=(), secrets=()):
        self._empty = empty
        self._secrets = secrets
        self._distinct = []
        self.data = data
        self._ledger = ledger
        self._republished = republished
        self._versions = defaultdict(list)  # of each path, oldest first
        self._shown = {}  # the newest version that each path has held
        self._stamps = {}
        self._sightings = set()  # faults that were on disk, however briefly
        self._looking = threading.RLock()
        self._closing = threading.Event()

    def expect(self, files, distinct=False):
        """Each path must end as the version of it that was published last.

        `distinct` files only share a local path. None is a version of another, so each must have its steps.
        """
        with self._looking:
            self._distinct += files if distinct else []
            for file in files:
                self._versions[file.rel_path].append(file)
                self._versions[file.rel_path].sort(key=lambda version: version.published)
                self._stamps.pop(file.rel_path, None)

    def look(self):
        """Read what has changed under a final name. Return the final names, and the hidden ones."""
        with self._looking:
            names = {
                os.path.join(parent, name)[len(str(self.data)) + 1 :]
                for parent, _, names in os.walk(self.data)
                for name in names
            }
            hidden = {n for n in names - self._versions.keys() if os.path.basename(n).startswith(".")}
            for name in names - hidden:
                with contextlib.suppress(FileNotFoundError):
                    self._examine(name)
            return names - hidden, hidden

    def _examine(self, name):
        path = os.path.join(self.data, name)
        status = os.lstat(path)
        stamp = status.st_ino, status.st_size, status.st_ctime_ns
        if self._stamps.get(name) == stamp:
            return
        self._stamps[name] = stamp
        if name not in self._versions:
            self._sightings.add(f"invented on disk: {name}")
            return
        with open(path, "rb") as file:
            digest = hashlib.file_digest(file, "sha512").digest()
        matching = [version for version in self._versions[name] if version.sha512 == digest]
        since = self._shown[name].published if name in self._shown else 0
        if current := [version for version in matching if version.published >= since]:
            self._shown[name] = current[0]
        elif matching:
            self._sightings.add(f"an older version replaced a newer one: {name}")
        else:
            self._sightings.add(f"partial or corrupt under its final name: {name}")

    def hooked(self):
        """The ledger's lines: a path, the digest of its bytes, and the digest that was announced."""
        lines = []
        for line in self._ledger.read_bytes().split(b"\n") if self._ledger.exists() else ():
            with contextlib.suppress(ValueError):
                lines.append(json.loads(line))
        return lines

    def unhooked(self):
        """The paths whose last version the hook has not seen."""
        seen = {(name, found) for name, found, _ in self.hooked()}
        return [name for name, files in self._versions.items() if (name, files[-1].sha512.hex()) not in seen]

    def problems(self):
        """Everything that is wrong, if pump has nothing left to do."""
        names, hidden = self.look()
        problems = sorted(self._sightings) + [f"litter: {name}" for name in sorted(hidden)]
        for directory in self._empty:
            left = (os.path.join(parent, n) for parent, _, names in os.walk(directory) for n in names)
            problems += [f"left behind: {os.path.relpath(path, directory)}" for path in left]
        for name, versions in self._versions.items():
            if name not in names or name not in self._shown:
                problems.append(f"missing on disk: {name}")
            elif self._shown[name].sha512 != versions[-1].sha512:
                problems.append(f"outdated on disk: {name}")
        if self._ledger:
            lines = self.hooked()
            problems += [f"the hook saw another's bytes: {name}" for name, a, b in lines if a != b]
            told = [(name, found) for name, found, _ in lines]
            problems += self._compare("in the ledger", told, lambda file: file.sha512.hex())
        if self._republished:
            told = [(message.rel_path, _claim(message.fields)) for message in self._republished()]
            problems += self._compare("in the messages", told, lambda file: (file.size, file.sha512))
            texts = [f"{message.body} {message.headers}" for message in self._republished()]
            problems += [f"leaked: {secret}" for secret in self._secrets if any(secret in t for t in texts)]
        return problems

    def _compare(self, where, told, mark):
        """Repeats are allowed, and so are older versions, but the last word on a path must be its last."""
        for name, said in told:
            if said not in map(mark, self._versions.get(name, ())):
                yield f"invented {where}: {name}"
        for file in self._distinct:
            if (file.rel_path, mark(file)) not in told:
                yield f"passed over {where}: {file.rel_path}"
        last = dict(told)
        for name, versions in self._versions.items():
            if name not in last:
                yield f"missing {where}: {name}"
            elif last[name] != mark(versions[-1]):
                yield f"outdated {where}: {name}"

    def check(self):
        problems = self.problems()
        assert not problems, f"{len(problems)} problems:\n" + "\n".join(problems[:20])

    def settle(self, wait=eventually, timeout=TIMEOUT):
        """Wait until there are no problems. What can never come right fails at once."""

        def settled():
            began = time.monotonic()
            if not self.problems() or self._sightings:
                return True
            time.sleep(min(2 * (time.monotonic() - began), 0.5))  # leave pump some of the processor
            return False

        try:
            wait(settled, timeout)
        except AssertionError as failure:
            failure.add_note("\n".join(self.problems()[:20]))
            raise
        assert not self._sightings, sorted(self._sightings)[:20]

    def prove_alive(self, feed, wait=eventually, timeout=TIMEOUT):
        """One more file goes through every step. `feed` has `write` and `announce`."""
        file = feed.write(f"afterwards/{uuid.uuid4().hex}", b"still working")
        self.expect([file])
        feed.announce([file])
        self.settle(wait, timeout)

    def _watch(self):
        pause = 0
        while not self._closing.wait(pause):
            began = time.thread_time()
            self.look()
            pause = max(0.01, 10 * (time.thread_time() - began))

    def __enter__(self):
        self._watcher = threading.Thread(target=self._watch, name="checker")
        self._watcher.start()
        return self

    def __exit__(self, *exception):
        self._closing.set()
        self._watcher.join()


def _claim(fields):
    identity = fields.get("identity", {})
    return fields.get("size"), identity.get("method") == "sha512" and base64.b64decode(identity["value"])

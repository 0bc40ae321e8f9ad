"""What counts as done, seen from outside and alike for every subject: a file, or a message passed on."""

import os
import time

from tests.support.feed import Collector, File, missing


class Wrong(Exception):
    """A subject's output is not what was announced."""


class Landed:
    """A file is done when it has its full size under its final name."""

    def __init__(self, directory):
        self.directory = directory
        self.expect([])

    def expect(self, files):
        self._files = files
        self._done = 0

    def progress(self):
        """How many are done with no gap before them. Each file is looked at about once, which is cheap."""
        while self._done < len(self._files) and self._done_at(self._files[self._done]):
            self._done += 1
        return self._done

    def _done_at(self, file):
        try:
            status = os.stat(f"{self.directory}/{file.rel_path}")
        except FileNotFoundError:
            return None
        return status.st_ctime if status.st_size == file.size else None

    def verified_times(self):
        """When each was done, earliest first."""
        done = {file: at for file in self._files if (at := self._done_at(file))}
        if wrong := missing(done, self.directory):
            raise Wrong(f"{len(wrong)} files differ from the origin's, such as {wrong[0]}")
        if unwanted := next(self.directory.rglob("*.skip"), None):
            raise Wrong(f"{unwanted} should have been rejected")
        return sorted(done.values())


class InDirectory:
    """A directory that files are sent to over SFTP."""

    def __init__(self, directory, server):
        self.directory = directory
        self.url, self.for_rclone = f"{server}{directory}/", f":sftp:{directory}"

    def missing(self, files):
        return missing(files, self.directory)


class InBucket:
    """A prefix that files are sent to in a bucket."""

    def __init__(self, bucket, prefix):
        self._store, self._prefix = bucket.store, prefix
        self.url, self.for_rclone = f"{bucket.url}{prefix}/", f":s3:{bucket.name}/{prefix}"

    def missing(self, files):
        def stored(path):
            return File.of(path, bytes(self._store.get(f"{self._prefix}/{path}").bytes()))

        return [file.rel_path for file in files if stored(file.rel_path).sha512 != file.sha512]


class Republished:
    """An announcement is done when it is in a durable queue behind the output."""

    def __init__(self, vhost, stack):
        self._collector = Collector(vhost)
        self._channel = stack.enter_context(vhost.channel())
        self.expect([])

    def expect(self, files):
        self._earlier = len(self._collector.messages())
        self._files = {file.rel_path: file for file in files}
        self._times = []

    def progress(self):
        depth = self._channel.queue_declare(self._collector.queue, passive=True).message_count
        self._times += [time.time()] * (depth - len(self._times))
        return depth

    def verified_times(self):
        for message in self._collector.messages()[self._earlier :]:
            file = self._files.pop(message.rel_path, None)
            if file is None or not message.describes(file):
                raise Wrong(f"repeated, changed or never announced: {message.body!r}")
        return self._times

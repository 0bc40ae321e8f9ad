"""Hooks that pump imports. Tests steer them through files in pump's working directory."""

import os
import time
from pathlib import Path


def _note(name, line):
    with open(name, "a") as file:
        file.write(f"{line}\n")


class Stuck:
    """Never returns from `after_work` while the file `stuck` exists."""

    def after_work(self, item):
        _note("entered", item.rel_path)
        while os.path.exists("stuck"):
            time.sleep(0.02)


class Failing:
    """Raises for the files below `failing/`, while the file `failing` exists."""

    def after_work(self, item):
        if item.rel_path.startswith("failing/") and os.path.exists("failing"):
            raise RuntimeError("the database is away")


class Flaky:
    """Raises once for each file below `<class name>/<stage>/`, and writes down every call."""

    def _call(self, stage, item):
        place, marker = f"{type(self).__name__}/{stage}", Path(f"raised-{item.path.name}")
        _note("calls", f"{item.rel_path} {place}")
        if item.rel_path.startswith(place) and not marker.exists():
            marker.touch()
            raise RuntimeError("not this time")

    def after_accept(self, item):
        self._call("after_accept", item)

    def after_work(self, item):
        self._call("after_work", item)

    def after_post(self, item):
        self._call("after_post", item)


class First(Flaky):
    pass


class Last(Flaky):
    pass

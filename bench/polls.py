"""A first poll of a distant tree against `rclone copy`, and a second poll of a large unchanged one.

Run it as `python -m bench.polls`. Times are those of whole commands, from start to exit, on default settings.
"""

import os
import resource
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.servers.base import HOST, PROJECT, program
from tests.servers.nginx import Nginx
from tests.servers.relay import Relay
from tests.support.process import PUMP

ROUND_TRIP = 0.05
AGE = 7200  # of the files: they are written, but the zone of their listed times has to be found out
ROW = "{:<34}{:>9}{:>9}{:>10}{:>8}{:>8}"


def make_tree(root, directories, files, *, distinct):
    """Files that need not be `distinct` are links to one, which is quicker."""
    written = time.time() - AGE
    for directory in (root / f"d{number:03}" for number in range(directories)):
        directory.mkdir(parents=True)
        for number in range(files):
            path = directory / f"f{number:04}.dat"
            if number and not distinct:
                path.hardlink_to(directory / "f0000.dat")
            else:
                path.write_bytes(os.urandom(9300))
                os.utime(path, (written, written))


def contents(root):
    return {path.relative_to(root): path.read_bytes() for path in root.rglob("*") if path.is_file()}


def pump(home, url, more=""):
    home.mkdir(exist_ok=True)
    settings = f'[[flow]]\nname = "bench"\ndirectory = "data"\n{more}\n[[flow.source]]\npoll = "{url}"\n'
    (home / "settings.toml").write_text(settings)
    return [*PUMP, "run", "--drain", home / "settings.toml"]


def run(command):
    """Return the seconds that a command takes, and its seconds of CPU."""
    environment = {"PATH": os.environ["PATH"], "PYTHONPATH": str(PROJECT)}
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    seconds, after = time.monotonic() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    assert done.returncode == 0, done.stderr[-2000:]
    return seconds, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def measure(name, command, files, nginx):
    earlier = len(nginx.requests())
    seconds, cpu = run(command)
    methods = Counter(request.method for request in nginx.requests()[earlier:])
    figures = f"{seconds:.1f}", f"{cpu:.1f}", f"{files / seconds:,.0f}", methods["GET"], methods["HEAD"]
    print(ROW.format(name, *figures), flush=True)


def main():
    with Nginx() as nginx, Relay(nginx.port, ROUND_TRIP) as relay, tempfile.TemporaryDirectory() as scratch:
        home, url = Path(scratch), f"http://{HOST}:{relay.port}/"
        print(
            ROW.format(f"HTTP, {ROUND_TRIP * 1000:.0f} ms away", "seconds", "CPU s", "files/s", "GET", "HEAD")
        )

        make_tree(nginx.directory / "first", 50, 40, distinct=True)
        rclone = [
            program("rclone"),
            "copy",
            "--config=",
            "--transfers=16",
            f"--http-url={url}",
            ":http:first",
        ]
        measure("2,000 files, rclone copy", [*rclone, home / "rclone"], 2000, nginx)
        measure("2,000 files, pump's first poll", pump(home / "first", f"{url}first/"), 2000, nginx)
        assert (
            contents(home / "first/data") == contents(home / "rclone") == contents(nginx.directory / "first")
        )

        # A rejected file gets the same note in the journal as a delivered one, in much less time.
        make_tree(nginx.directory / "second", 200, 500, distinct=False)
        run(pump(home / "second", f"{url}second/", "mask = { reject = 'dat$' }"))
        measure("100,000 unchanged, second poll", pump(home / "second", f"{url}second/"), 100_000, nginx)
        assert not contents(home / "second/data")


if __name__ == "__main__":
    main()

"""Pump in the image that `make test-container` builds: as its user, as PID 1, and with volumes of its own."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.servers.base import PROJECT, program
from tests.servers.nginx import Nginx
from tests.support.feed import Feed
from tests.support.process import Process

FOLDER = os.environ.get("PUMP_TEST_IMAGE")
pytestmark = pytest.mark.skipif(not FOLDER, reason="`make test-container` builds the image and runs these")

OBSERVATIONS = "20260105/WXO-DD/observations/swob-ml/20260105"

# What an engine does before it starts the entry point. The arguments are the image's root, the user, the
# working directory, pairs of a host path and where to mount it, and after "--" the command.
START = """
set -e
root=$1 user=$2 directory=$3
shift 3
mount --bind "$root" "$root"
mount --types proc proc "$root/proc"
mount --types tmpfs tmpfs "$root/tmp"
mount --types tmpfs --options mode=755 tmpfs "$root/dev"
cp --archive /dev/null /dev/zero /dev/random /dev/urandom "$root/dev"
mkdir --mode 1777 "$root/dev/shm"
while [ "$1" != -- ]; do
    [ -e "$root$2" ] || touch "$root$2"
    mount --bind "$1" "$root$2"
    shift 2
done
shift
exec unshare --root "$root" --wd "$directory" --setuid "${user%:*}" --setgid "${user#*:}" \\
    -- env --ignore-environment "$@"
"""


def buildah(*arguments):
    storage = ["--root", f"{FOLDER}/storage", "--runroot", f"{FOLDER}/run", "--storage-driver", "vfs"]
    return subprocess.check_output([program("buildah"), *storage, *arguments], text=True).strip()


@pytest.fixture(scope="module")
def image():
    """The image's files, and its configuration."""
    name = buildah("from", "--pull-never", "localhost/pump")
    yield Path(buildah("mount", name)), json.loads(buildah("inspect", name))["OCIv1"]["config"]
    buildah("rm", name)


class Container(Process):
    """The image's entry point in new PID and mount namespaces, on the host's network."""

    def __init__(self, image, home, *arguments):
        root, config = image
        mounts = [home / "settings.toml", "/pump/settings.toml"] if (home / "settings.toml").exists() else []
        for target in config["Volumes"]:
            volume = home / Path(target).name
            if not volume.exists():  # a new named volume starts as a copy of what is under it
                subprocess.run(["cp", "--archive", f"{root}{target}", volume], check=True)
            mounts += [volume, target]
        namespaces = ["unshare", "--pid", "--mount", "--fork", "--kill-child"]
        start = ["sh", "-c", START, "sh", root, config["User"], config["WorkingDir"], *mounts, "--"]
        command = [*config["Env"], "HOME=/home/pump", *config["Entrypoint"], *(arguments or config["Cmd"])]
        log = home / f"{arguments[0] if arguments else 'run'}.log"
        super().__init__([*namespaces, *start, *command], log, {"PATH": os.environ["PATH"]})

    @property
    def first_process(self):
        return self.child.family()[1]

    def signal(self, number):
        self.first_process.send_signal(number)


@pytest.fixture
def up(image, tmp_path, stack):
    return lambda *arguments: stack.enter_context(Container(image, tmp_path, *arguments))


@pytest.fixture
def feed(vhost, stack, tmp_path):
    """The README's settings, with a private broker in place of the public one."""
    text = re.search(r"(?ms)^```toml\n(.*?)^```", (PROJECT / "README.md").read_text())[1]
    text, replaced = re.subn(r'"\w+://[^"]*"', f'"{vhost.anonymous_url}"', text)
    assert replaced == 1 and not re.search(r"(?m)^state\b", text)
    (tmp_path / "settings.toml").write_text(text)
    (tmp_path / "settings.toml").chmod(0o644)
    nginx = stack.enter_context(Nginx("if (-f $document_root/slow) { set $limit_rate 200k; }"))
    return Feed(nginx.directory, nginx.url, vhost)


def subscribed(vhost):
    return any(vhost.consumers(queue) for queue in vhost.queues())


def test_the_demo_passes(up):
    demo = up("demo")
    assert demo.wait() == 0, demo.log


def test_the_readmes_settings_work_with_the_journal_on_the_volume(up, feed, vhost, tmp_path):
    pump = up()
    pump.eventually(lambda: subscribed(vhost))
    status = Path(f"/proc/{pump.first_process.pid}/status").read_text()
    assert re.search(r"(?m)^NSpid:.*\t1$", status) and pump.first_process.name() == "pump"
    assert pump.first_process.uids().real == 10001
    feed.post(f"{OBSERVATIONS}/CYVR/minute-swob.xml", b"<minute/>", "v02")
    feed.post(f"{OBSERVATIONS}/CYVR/swob.xml", b"<hour/>", "v02")
    pump.wait_for_log("delivered http")
    asked = up("status", "settings.toml")
    assert asked.wait() == 0, asked.log
    assert pump.stop() == 0
    assert {file.name: file.read_bytes() for file in (tmp_path / "data").iterdir()} == {
        "swob.xml": b"<hour/>"
    }
    assert (tmp_path / "state/journal.sqlite").stat().st_uid == 10001


def test_a_download_that_sigterm_cuts_is_finished_by_the_next_container(up, feed, vhost, tmp_path):
    data, content = tmp_path / "data", os.urandom(30_000_000)
    pump = up()
    pump.eventually(lambda: subscribed(vhost))
    feed.write("slow", b"")
    feed.post(f"{OBSERVATIONS}/CYYZ/large.xml", content, "v02")
    pump.eventually(lambda: any(file.stat().st_size for file in data.glob(".pump-*")))
    assert pump.stop(timeout=10) == 0  # when `docker stop` would kill it
    assert not (data / "large.xml").exists()
    assert [vhost.depth(queue) for queue in vhost.queues()] == [0]  # only the journal knows of the file now

    (feed.directory / "slow").unlink()
    pump = up()
    pump.wait_for_log("delivered http")
    assert pump.stop() == 0
    assert os.listdir(data) == ["large.xml"]
    assert (data / "large.xml").read_bytes() == content

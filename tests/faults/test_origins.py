"""Origins that lie, break off, stall or go away."""

import contextlib
import gzip
import os
import time

import pytest

from tests.faults.brokers import Amqp
from tests.faults.origin import Origin, altered, cut, mute, stall, status
from tests.faults.rig import CAUGHT_UP, Rig
from tests.servers.base import HOST
from tests.servers.nginx import Nginx
from tests.servers.openssh import OpenSSH
from tests.servers.relay import Relay
from tests.support.feed import Feed, File

SMALL, LARGE = 1000, 1_500_000  # one is held in memory, and one is streamed to disk
MEBIBYTE = 2**20
OUTAGE = 20  # seconds: long enough for an item's own backoff to pass the time to catch up


def tls_remote(nginx, url, more=""):
    return f'[[remote]]\nurl = "{url}"\nca = "{nginx.tls.ca}"\n{more}\n'


def sftp_remote(openssh, url, more=""):
    return (
        f'[[remote]]\nurl = "{url}"\nkey = "{openssh.key}"\nknown_hosts = "{openssh.known_hosts}"\n{more}\n'
    )


class Outage:
    """One pump with six origins that are away, each in its own manner, and a healthy one."""

    def __init__(self, home, vhost, stack):
        enter = stack.enter_context
        self.nginx, self.openssh = nginx, openssh = enter(Nginx()), enter(OpenSSH())
        healthy, *self.scripted = (enter(Origin(home / "origin")) for _ in range(4))
        self.busy, failing, stalling = self.scripted
        self.silent = enter(Relay(healthy.server_port))
        self.rig = rig = Rig(home / "pump", Amqp(vhost), healthy, stack)
        feeds = {
            "refusing": (Feed(nginx.directory, nginx.tls_url), 40),
            "sftp": (Feed(openssh.directory, openssh.url), 40),
            "silent": (Feed(healthy.directory, f"http://{HOST}:{self.silent.port}/"), 40),
            "failing": (Feed(failing.directory, failing.url), 40),
            "busy": (Feed(self.busy.directory, self.busy.url), 40),
            "stalling": (Feed(stalling.directory, stalling.url), 300),
        }
        self.files = {name: feed.write_many(count, 100, name) for name, (feed, count) in feeds.items()}
        failing.faults |= {file.rel_path: status(500) for file in self.files["failing"]}
        self.busy.faults |= {file.rel_path: status(429, Retry_After="4") for file in self.files["busy"]}
        stalling.faults |= {file.rel_path: stall for file in self.files["stalling"]}
        nginx.stop()
        openssh.stop()
        self.silent.silence()
        rig.start(top=tls_remote(nginx, nginx.tls_url) + sftp_remote(openssh, openssh.login_url))
        self.began = time.monotonic()
        for name, (feed, _) in feeds.items():
            rig.offer(self.files[name], feed.base_url)
        self.healthy = rig.offer(rig.write_many(100, folder="healthy"))

    def end(self):
        self.nginx.start()
        self.openssh.start()
        self.silent.resume()
        for origin in self.scripted:
            origin.faults.clear()


@pytest.fixture(scope="module", autouse=True)
def outage(tmp_path_factory, rabbitmq):
    """It begins before the first test and ends in the last, so that nobody sits idle while it lasts."""
    with contextlib.ExitStack() as stack:
        yield Outage(tmp_path_factory.mktemp("outage"), stack.enter_context(rabbitmq.vhost()), stack)


def test_a_healthy_origin_flows_beside_stalled_and_absent_ones(outage):
    outage.rig.arrived(outage.healthy, timeout=20)  # less than the 30 s after which stalled requests end


def test_wrong_bytes_never_land_and_the_right_ones_follow(rig, origin):
    faults = {
        "flipped": (altered(lambda content: bytes([content[0] ^ 1]) + content[1:]), "checksum mismatch"),
        "longer": (altered(lambda content: content * 10), "wrong size"),
        "half-written": (altered(lambda content: content[: len(content) // 2]), "wrong size"),
        "empty": (altered(lambda content: b""), "wrong size"),
        "error-page": (status(200), "wrong size"),
        "forbidden": (status(403), "403"),
        "late": (status(404), "404"),
        "broken": (status(500), "500"),
        "cut": (cut, "broke off"),
    }
    pump = rig.start()
    files, causes = [], {}
    for name, (fault, cause) in faults.items():
        for size in SMALL, LARGE:
            files.append(rig.write(f"{name}/{size}", os.urandom(size)))
            origin.faults[f"{name}/{size}"], causes[f"{name}/{size}"] = fault, cause
    rig.announce(files)  # not expected yet, so that any trace of them is a fault
    rig.offer(rig.write_many(20))
    rig.settle()

    def each_has_failed_for_its_cause():
        errors = {item["url"].removeprefix(origin.url): item["error"] for item in rig.unfinished()}
        assert [name for name, cause in causes.items() if cause not in errors[name]] == []
        return True

    pump.eventually(each_has_failed_for_its_cause)
    rig.settle()
    rig.checker.expect(files)
    origin.faults.clear()
    rig.command("retry", "now")
    rig.finish()


def test_a_file_is_read_to_its_end_and_what_never_comes_right_is_dead(rig, origin, openssh):
    """Over each transport: a prefix is announced, with and without its size; and a file never appears."""
    bases = {"http": origin.url, "sftp": f"{openssh.login_url}{origin.directory}/"}
    bases["file"] = f"file://{origin.directory}/"
    rig.start(
        top=sftp_remote(openssh, openssh.login_url), flow=f'give_up = "2s"\norigins = {[*bases.values()]}'
    )
    causes = {}
    for scheme, base in bases.items():
        content = os.urandom(1000)
        rig.post(f"{scheme}/no-size", content, base, size=None)
        for name, cause, fields in ("sized", "wrong size", {}), ("unsized", "mismatch", {"size": None}):
            rig.write(f"{scheme}/{name}", content)
            rig.announce([File.of(f"{scheme}/{name}", content[:100])], base, **fields)
            causes[f"{rig.data}/{scheme}/{name}"] = cause
        rig.announce([File.of(f"{scheme}/never", content)], base)
        causes[f"{rig.data}/{scheme}/never"] = "404" if scheme == "http" else "no such file"
    for item in rig.finish(dead=9):
        assert "gave up" in item["error"] and causes[item["path"]] in item["error"].lower()


def test_the_bytes_that_were_announced_are_kept_whatever_the_encoding(rig, origin):
    origin.faults["forced.txt"] = altered(gzip.compress, Content_Encoding="gzip")
    origin.faults["stored.gz"] = altered(bytes, Content_Encoding="gzip")
    rig.start()
    rig.post("forced.txt", b"text " * 1000)
    rig.post("stored.gz", gzip.compress(b"text " * 1000))
    rig.finish()


def test_an_older_version_never_replaces_a_newer_one(rig, origin, stack, tmp_path):
    """Each old version is on another server, which is late with it in its own way."""
    mirror = stack.enter_context(Origin(tmp_path / "mirror"))
    write_old = Feed(mirror.directory, mirror.url).write
    pump = rig.start()
    faults = {"retried": status(404), "under-way": stall, "other-size": stall, "no-checksum": stall}
    old = {name: write_old(name, os.urandom(LARGE)) for name in [*faults, "announced-late"]}
    mirror.faults |= faults
    rig.offer([old["retried"], old["under-way"], old["other-size"]], mirror.url)
    rig.offer([old["no-checksum"]], mirror.url, identity=None)
    pump.eventually(lambda: all(mirror.asked[name] for name in faults))
    new = [rig.write(name, os.urandom(SMALL if name == "other-size" else LARGE)) for name in old]
    rig.arrived(rig.offer(new))
    rig.offer([old["announced-late"]], mirror.url)
    mirror.faults.clear()

    # The origin has moved on by the time the first version is asked for.
    first = File.of("replaced", b"first version")
    second = rig.write("replaced", b"later version")
    rig.offer([first])
    pump.wait_for_log("replaced.*checksum mismatch")
    rig.offer([second])

    for content in b"A", b"B", b"A":
        rig.arrived([rig.post("there-and-back", content)])
    rig.finish()
    assert not mirror.asked["announced-late"]


def test_stalled_files_meet_a_deadline_and_do_not_hold_up_their_origin(rig, origin):
    pump = rig.start(top=f'[[remote]]\nurl = "{origin.url}"\ntimeout = "2s"')
    stalled = rig.write_many(20, folder="stalled")
    origin.faults |= {file.rel_path: (mute, stall)[n % 2] for n, file in enumerate(stalled)}
    rig.offer(stalled)
    rig.arrived(rig.offer(rig.write_many(50)))
    pump.wait_for_log(r"WARNING main: retry \S+/stalled/")
    origin.faults.clear()
    rig.finish()


def test_an_unknown_or_changed_host_key_is_refused_until_it_is_trusted(rig, origin, openssh, stack):
    changed = stack.enter_context(OpenSSH())
    servers = {"unknown": openssh, "changed": changed}
    true_keys = {server: server.known_hosts.read_text() for server in servers.values()}
    changed.known_hosts.write_text(true_keys[openssh].replace(f":{openssh.port} ", f":{changed.port} "))
    openssh.known_hosts.write_text("")
    pump = rig.start(top="".join(sftp_remote(server, server.login_url) for server in servers.values()))
    for name, server in servers.items():
        rig.post(name, b"hello", f"{server.login_url}{origin.directory}/")
    for server in servers.values():
        pump.wait_for_log(f"origin paused .*:{server.port}.*host key")
        assert not server.logins()
    for server, line in true_keys.items():
        server.known_hosts.write_text(line)
    rig.finish()


def test_large_files_resume_after_a_cut(rig, nginx, openssh, relay):
    https, sftp = relay(nginx.tls_port), relay(openssh.port)
    openssh.trust_on(sftp.port)
    https_url, login_url = f"https://{HOST}:{https.port}/", f"sftp://{openssh.user}@{HOST}:{sftp.port}"
    slowly, yesterday = 'bandwidth = "8MiB"\nconnections = 1', (int(time.time()) - 86_400,) * 2
    pump = rig.start(top=tls_remote(nginx, https_url, slowly) + sftp_remote(openssh, login_url, slowly))
    for name, base_url, link in ("a", https_url, https), ("b", f"{login_url}{nginx.directory}/", sftp):
        file = Feed(nginx.directory, base_url).write(f"{name}/large", os.urandom(24 * MEBIBYTE))
        original = nginx.directory / file.rel_path
        os.utime(original, yesterday)  # a file that has only just been written has no version to resume
        rig.offer([file], base_url)
        pump.eventually(lambda name=name: any(part.startswith(name) for part in rig.temporary_files()))
        with original.open("r+b") as spoilt:  # from now on, starting over gives a wrong checksum
            spoilt.write(bytes(100))
        os.utime(original, yesterday)
        link.cut()
    rig.finish()
    assert [request.status for request in nginx.requests()] == [200, 206]
    assert openssh.logins() == 2


def test_origins_that_return_are_caught_up_in_time(outage):
    time.sleep(max(0, outage.began + OUTAGE - time.monotonic()))
    first_requests = 2 * 16  # those under way, and those that were sent as the first refusals came
    assert outage.busy.asked.total() <= first_requests + (time.monotonic() - outage.began) / 4
    outage.end()
    outage.rig.arrived([file for files in outage.files.values() for file in files], timeout=CAUGHT_UP)
    outage.rig.finish()

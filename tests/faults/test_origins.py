"""Origins that lie, break off, stall or go away."""

import gzip
import os
import time

import pytest

from tests.faults.origin import Origin, altered, cut, mute, stall, status
from tests.faults.rig import CAUGHT_UP, STOPPED
from tests.servers.base import HOST
from tests.servers.openssh import OpenSSH
from tests.support.feed import Feed, File

SMALL, LARGE = 1000, 1_500_000  # one is held in memory, and one is streamed to disk
MEBIBYTE = 2**20


def sftp_remote(openssh, url, more=""):
    return (
        f'[[remote]]\nurl = "{url}"\nkey = "{openssh.key}"\nknown_hosts = "{openssh.known_hosts}"\n{more}\n'
    )


def errors(rig):
    return {item["path"].removeprefix(f"{rig.data}/"): item["error"] for item in rig.unfinished()}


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
    [found] = pump.eventually(lambda: all((found := errors(rig)).get(name) for name in causes) and [found])
    assert {name: found[name] for name, cause in causes.items() if cause not in found[name]} == {}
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
        causes[f"{rig.data}/{scheme}/never"] = "never"
    for item in rig.finish(dead=9):
        assert "gave up" in item["error"] and causes[item["path"]] in item["error"]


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


def test_origins_that_return_are_caught_up_in_time(rig, origin, nginx, openssh, relay, stack, tmp_path):
    """For 20 s, each is away in its own manner. A healthy one flows beside them all the while."""
    silent = relay(origin.server_port)
    failing, busy = (stack.enter_context(Origin(tmp_path / name)) for name in ("failing", "busy"))
    feeds = {
        "refusing": Feed(nginx.directory, nginx.tls_url),
        "sftp": Feed(openssh.directory, openssh.url),
        "silent": Feed(origin.directory, f"http://{HOST}:{silent.port}/"),
        "failing": Feed(failing.directory, failing.url),
        "busy": Feed(busy.directory, busy.url),
    }
    files = {
        name: feed.write_many(300 if name == "silent" else 40, 100, name) for name, feed in feeds.items()
    }
    failing.faults |= {file.rel_path: status(500) for file in files["failing"]}
    busy.faults |= {file.rel_path: status(429, Retry_After="4") for file in files["busy"]}
    nginx.stop()
    openssh.stop()
    silent.silence()
    trust = f'[[remote]]\nurl = "{nginx.tls_url}"\nca = "{nginx.tls.ca}"\n'
    rig.start(top=trust + sftp_remote(openssh, openssh.login_url))
    began = time.monotonic()
    for name, feed in feeds.items():
        rig.offer(files[name], feed.base_url)
    rig.arrived(rig.offer(rig.write_many(100, folder="healthy")), timeout=20)
    time.sleep(max(0, began + 20 - time.monotonic()))  # the outage: long enough for backoff to pass the limit
    assert busy.asked.total() <= 16 + (time.monotonic() - began) / 4 + 16

    nginx.start()
    openssh.start()
    silent.resume()
    failing.faults.clear()
    busy.faults.clear()
    rig.arrived([file for some in files.values() for file in some], timeout=CAUGHT_UP)
    rig.finish()


def test_stalled_files_meet_a_deadline_and_do_not_hold_up_their_origin(rig, origin):
    pump = rig.start(top=f'[[remote]]\nurl = "{origin.url}"\ntimeout = "2s"')
    stalled = rig.write_many(20, folder="stalled")
    origin.faults |= {file.rel_path: (mute, stall)[n % 2] for n, file in enumerate(stalled)}
    rig.offer(stalled)
    rig.arrived(rig.offer(rig.write_many(50)))
    pump.wait_for_log(r"WARNING main: retry \S+/stalled/")
    origin.faults.clear()
    rig.finish()


def test_sigterm_ends_stalled_downloads_in_time_and_leaves_no_litter(rig, origin):
    pump = rig.start()
    files = rig.write_many(3, LARGE)
    origin.faults |= {file.rel_path: fault for file, fault in zip(files, [stall, stall, mute], strict=True)}
    rig.offer(files)
    pump.eventually(lambda: len(rig.temporary_files()) == 2)
    assert pump.stop(STOPPED) == 0
    assert rig.checker.look() == (set(), set())
    origin.faults.clear()
    pump.start()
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


@pytest.mark.parametrize("scheme", ["https", "sftp"])
def test_a_large_file_resumes_after_a_cut(rig, nginx, openssh, relay, scheme):
    if scheme == "https":
        link = relay(nginx.tls_port)
        base_url = f"https://{HOST}:{link.port}/"
        remote = f'[[remote]]\nurl = "{base_url}"\nca = "{nginx.tls.ca}"\n'
    else:
        link = relay(openssh.port)
        openssh.trust_on(link.port)
        login_url = f"sftp://{openssh.user}@{HOST}:{link.port}"
        base_url, remote = f"{login_url}{nginx.directory}/", sftp_remote(openssh, login_url)
    file = Feed(nginx.directory, base_url).write("large", os.urandom(24 * MEBIBYTE))
    original, yesterday = nginx.directory / "large", (int(time.time()) - 86_400,) * 2
    os.utime(original, yesterday)  # a file that has only just been written has no version to resume
    pump = rig.start(top=f'{remote}bandwidth = "8MiB"')
    rig.offer([file], base_url)
    pump.eventually(rig.temporary_files)
    with original.open("r+b") as spoilt:  # from now on, starting over gives a wrong checksum
        spoilt.write(bytes(100))
    os.utime(original, yesterday)
    link.cut()
    rig.finish()
    if scheme == "https":
        assert [request.status for request in nginx.requests()] == [200, 206]
    else:
        assert openssh.logins() == 2

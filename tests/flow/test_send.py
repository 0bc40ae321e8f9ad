import os
import shutil

import pytest

from pump import Announcement, Kind, Operation
from pump.transfer import Throttle
from tests.sources.conftest import *  # noqa: F403
from tests.sources.support import EVERYTHING, OLD, snapshot, write
from tests.support.waiting import eventually_async

LARGE = os.urandom(1_500_000)


@pytest.mark.parametrize("scheme", ["sftp", "ftp", "ftps", "s3", "file"])
async def test_files_arrive_and_removals_and_renames_follow(site, place):
    for name, content in {"d/é #1?": LARGE, "empty": b"", "doomed": b"x"}.items():
        write(site.inbox / name, content)
    async with site.watching(send={"url": place.base}, remote=place.remote, operations=EVERYTHING):
        await site.until(count=4)
        assert place.contents() == {"d/é #1?": LARGE, "empty": b"", "doomed": b"x"}
        (site.inbox / "doomed").unlink()
        (site.inbox / "d").rename(site.inbox / "e")
        await site.until(count=9)
    assert place.contents() == {"e/é #1?": LARGE, "empty": b""}


@pytest.mark.parametrize("download", [True, False])
@pytest.mark.parametrize("scheme", ["sftp", "ftp", "file"])
async def test_links_and_directories_go_as_far_as_the_destination_can_carry_them(
    site, place, scheme, download
):
    async def until_alike():
        expected = snapshot(site.inbox)
        carried = {path: what for path, what in expected.items() if scheme != "ftp" or type(what) is not str}
        await site.until_holding(carried, place.directory)

    write(site.inbox / "was a file")
    write(site.inbox / "was a directory" / "a")
    (site.inbox / "kept" / "empty").mkdir(parents=True)
    (site.inbox / "was a link").symlink_to("kept")
    flow = {"send": {"url": place.base}, "operations": EVERYTHING, "download": download}
    async with site.watching(remote=place.remote, **flow):
        await until_alike()
        for name in "was a file", "was a link":
            (site.inbox / name).unlink()
            write(site.inbox / name / "b")
        shutil.rmtree(site.inbox / "was a directory")
        write(site.inbox / "was a directory")
        await until_alike()


async def test_a_destination_that_is_away_holds_up_no_other_and_gets_its_files_later(site, openssh):
    local = site.directory / "local"
    remote = {"url": openssh.login_url, "key": openssh.key, "known_hosts": openssh.known_hosts}
    openssh.stop()
    write(site.inbox / "a", mtime=OLD)
    async with site.watching(send=[{"url": openssh.url}, {"url": f"file://{local}"}], remote=remote):
        await site.until(Kind.RETRY)
        assert (local / "a").stat().st_mtime == OLD
        (local / "a").unlink()
        openssh.start()
        await site.until()
    assert (openssh.directory / "a").read_bytes() == b"content"
    assert snapshot(local) == {}


async def test_a_password_in_the_url_logs_in(site, vsftpd):
    write(site.inbox / "a")
    async with site.watching(send={"url": vsftpd.url.replace("@", f":{vsftpd.password}@")}):
        await site.until()
    assert (vsftpd.directory / "a").read_bytes() == b"content"
    assert not any(vsftpd.password in event.step for event in site.events)


async def test_a_file_keeps_its_path_below_the_flows_directory(site):
    write(site.inbox / "a")
    mask = {"accept": ".*", "directory": site.data / "sorted"}
    async with site.watching(mask=mask, send={"url": f"file://{site.directory}/out"}):
        await site.until()
    assert snapshot(site.directory / "out") == {"sorted": None, "sorted/a": b"content"}


async def test_a_limited_upload_pays_for_every_byte_and_shows_no_name_until_it_is_whole(site, monkeypatch):
    out, paid = site.directory / "out", []

    async def spend(self, n_bytes, **options):
        paid.append((n_bytes, (out / "a").exists()))

    monkeypatch.setattr(Throttle, "spend", spend)
    write(site.inbox / "a", LARGE)
    url = f"file://{out}"
    async with site.watching(download=False, send={"url": url}, remote={"url": url, "bandwidth": "1MB"}):
        await site.until()
    assert paid == [(100_000, False)] * 15
    assert snapshot(out) == {"a": LARGE}


async def test_a_watched_file_that_is_rewritten_during_its_upload_never_arrives_mixed(site, monkeypatch):
    out, file, seen = site.directory / "out", write(site.inbox / "a", LARGE, OLD), []

    async def rewrite_once(self, n_bytes, **options):
        if not seen:
            write(file, LARGE[::-1], OLD)
        seen.append((out / "a").exists())

    monkeypatch.setattr(Throttle, "spend", rewrite_once)
    async with site.watching(download=False, send={"url": f"file://{out}"}):
        await site.until(Kind.RETRY, saying="has changed")
        await site.until()
    assert not any(seen)
    assert snapshot(out) == {"a": LARGE[::-1]}


async def test_a_watched_link_that_leads_out_is_not_sent(site):
    (site.inbox / "up").symlink_to("../state")
    flow = {"download": False, "operations": EVERYTHING, "send": {"url": f"file://{site.directory}/out"}}
    async with site.watching(**flow):
        await site.until(Kind.DEAD, saying="outside")
    assert snapshot(site.directory / "out") == {}


async def test_a_renamed_directory_takes_its_files_along(site):
    out = site.directory / "out"
    change = {"base_url": "https://origin.example/", "rel_path": "e", "operation": Operation.RENAME}
    async with site.pump(operations=EVERYTHING, send={"url": f"file://{out}"}) as pump:
        await pump.announce(Announcement(base_url=change["base_url"], rel_path="d/s/a", content=b"x"))
        await eventually_async((out / "d/s/a").exists)
        await pump.announce(Announcement(**change, old_path="d", renames_directory=True))
        await site.until_holding({"e": None, "e/s": None, "e/s/a": b"x"}, out)


def test_a_place_that_cannot_be_written_to_is_refused(site):
    with pytest.raises(ValueError, match="one of file://, ftp://, ftps://, s3://, sftp://"):
        site.pump(send={"url": "https://here.example/"})

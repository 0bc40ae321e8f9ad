import asyncio
import contextlib
import hashlib
import importlib.util
import os
import shutil
import uuid

import pytest

from pump import Kind, MemoryBroker, Operation, SettingsError
from pump.announcement import decode
from pump.sources import SourceContext, sources_of
from tests.sources.support import EVERYTHING, OLD, snapshot, write


class Book(dict):
    async def read(self):
        return {name: value for name, value in self.items() if value is not None}

    async def write(self, changes):
        self.update(changes)


@pytest.fixture
def feed(site):
    """Each call is a new run of pump's watch source, with the same store."""
    book, pump = Book(), site.watching(operations=EVERYTHING)

    @contextlib.asynccontextmanager
    async def feed():
        unused = dict.fromkeys(("remotes", "clients", "journal_id", "instance"))
        [source] = sources_of(
            SourceContext(flow=pump.settings.flow[0], store=lambda _: book, events=pump.events, **unused)
        )
        async with asyncio.timeout(60), source.open() as feed:
            yield feed

    return feed


async def test_what_was_never_acked_comes_again(site, feed):
    write(site.inbox / "a")
    for _ in range(2):
        async with feed() as opened:
            assert [each.rel_path for each in await opened.take(10)] == ["a"]


async def test_a_file_that_goes_between_a_take_and_its_ack_is_still_removed(site, feed):
    write(site.inbox / "a")
    async with feed() as opened:
        await opened.take(10)
    (site.inbox / "a").unlink()
    async with feed() as opened:
        [removal] = await opened.take(10)
    assert (removal.rel_path, removal.operation) == ("a", Operation.REMOVE)


async def test_publication_times_keep_their_order_when_the_clock_is_set_back(site, feed, monkeypatch):
    times = []
    for content in b"one", b"two":
        write(site.inbox / "a", content)
        async with feed() as opened:
            times += [each.published for each in await opened.take(10)]
            await opened.ack()
        monkeypatch.setattr("time.time", lambda: OLD)
    assert times[0] < times[1]


@pytest.mark.parametrize(
    ("make", "operation"),
    [(os.mkdir, Operation.MKDIR), (lambda path: path.symlink_to("b"), Operation.LINK)],
    ids=["directory", "link"],
)
async def test_a_file_that_is_replaced_just_before_it_is_read_raises_no_alarm(site, feed, make, operation):
    write(site.inbox / "first", mtime=OLD)
    write(site.inbox / "second")
    async with feed() as opened:
        await opened.take(1)
        await opened.ack()
        (site.inbox / "second").unlink()
        make(site.inbox / "second")
        [announcement] = await opened.take(1)
    assert (announcement.rel_path, announcement.operation) == ("second", operation)
    assert not site.of_kind(Kind.ALARM)


async def test_files_are_announced_in_place_and_hooks_get_their_path(site):
    name, paths = uuid.uuid4().hex, []
    broker = MemoryBroker.named(name)

    class Hook:
        async def after_work(self, item):
            paths.append(item.path)

    file = write(site.inbox / "d" / "a b", b"hello", OLD)
    publish = {"url": f"memory://{name}", "base_url": "https://here.example/out", "inline": 5}
    async with site.watching(Hook(), download=False, publish=publish):
        await site.until()
    [announcement] = map(decode, broker.messages)
    assert announcement.url == "https://here.example/out/d/a%20b"
    assert (announcement.size, announcement.mtime) == (5, OLD)
    assert announcement.checksum.digest == hashlib.sha512(b"hello").digest()
    assert announcement.content == b"hello"
    assert paths == [file]
    assert not site.data.exists()


async def test_a_file_that_is_open_for_writing_waits_however_long_its_writer_pauses(site):
    async with site.watching():
        with open(site.inbox / "slow", "wb", buffering=0) as file:
            file.write(b"half")
            await site.let_it_look()
            assert site.announced() == []
            file.write(b" and half")
        await site.until(count=3)
    assert site.announced() == ["slow"]
    assert (site.data / "slow").read_bytes() == b"half and half"


async def test_the_marker_of_an_earlier_version_does_not_count(site):
    def put(name, content):
        write(site.inbox / name, content)
        write(site.inbox / f"{name}.done")

    put("a", b"one")
    async with site.watching(watch={"marker": ".done", "settle": "1h"}):
        await site.until()
        write(site.inbox / "a", b"half of tw")
        await site.let_it_look(put)
        assert (site.data / "a").read_bytes() == b"one"
        put("a", b"half of two")
        await site.until(count=4)
    assert (site.data / "a").read_bytes() == b"half of two"


async def test_content_decides_what_is_new_not_size_or_mtime(site):
    write(site.inbox / "rewritten", b"one", OLD)
    write(site.inbox / "touched", b"one", OLD)
    async with site.watching():
        await site.until(count=2)
        write(site.inbox / "rewritten", b"two", OLD)
        (site.inbox / "touched").touch()
        await site.let_it_look()
    assert site.announced() == ["rewritten", "rewritten", "touched"]
    assert (site.data / "rewritten").read_bytes() == b"two"


async def test_by_default_a_renamed_file_is_a_new_one_and_only_files_are_announced(site):
    write(site.inbox / "a")
    (site.inbox / "empty").mkdir()
    (site.inbox / "link").symlink_to(write(site.directory / "private" / "secret"))
    (site.inbox / "linked").symlink_to(site.directory / "private")
    os.mkfifo(site.inbox / "pipe")
    async with site.watching():
        await site.until()
        (site.inbox / "a").rename(site.inbox / "b")
        write(site.directory / "private" / "another")
        await site.let_it_look()
    assert site.announced() == ["a", "b"]
    assert (site.data / "a").exists()


async def test_rescans_find_what_the_system_does_not_report(site, monkeypatch):
    def exhausted(*arguments, **options):
        raise OSError("OS file watch limit reached")

    monkeypatch.setattr("watchfiles.watch", exhausted)
    async with site.watching(watch={"rescan": "50ms"}):
        await site.until(Kind.CONNECTED)
        write(site.inbox / "a")
        await site.until()
        await site.until(Kind.ALARM, saying="watch limit")


async def test_a_name_that_no_announcement_can_carry_is_reported_and_holds_up_nothing(site):
    async with site.watching():
        write(site.inbox / os.fsdecode(b"caf\xe9"))
        write(site.inbox / "two\nlines")
        await site.let_it_look()
        await site.until(Kind.REFUSED)
    assert len([event for event in site.of_kind(Kind.ALARM) if "not UTF-8" in event.detail]) == 1


@pytest.mark.parametrize("stand_in", [None, [], ["stray"], ["a"]], ids=str)
async def test_a_directory_that_goes_away_is_an_error_and_its_return_announces_nothing(site, stand_in):
    for name in "abc":
        write(site.inbox / name)
    async with site.watching(operations=EVERYTHING):
        await site.until(count=3)
        site.inbox.rename(site.directory / "away")
        if stand_in is not None:
            site.inbox.mkdir()
            for name in stand_in:
                write(site.inbox / name, b"written to the bare mount point")
        await site.until(Kind.DISCONNECTED, saying=str(site.inbox) if stand_in is None else "is its disk")
        shutil.rmtree(site.inbox, ignore_errors=True)
        (site.directory / "away").rename(site.inbox)
        await site.let_it_look()
    assert site.announced() == ["a", "b", "c"]


async def test_a_directory_that_is_emptied_file_by_file_is_mirrored_empty(site):
    write(site.inbox / "a")
    async with site.watching(operations=EVERYTHING):
        await site.until()
        (site.inbox / "a").unlink()
        await site.until_holding({})


async def test_a_directory_restored_from_a_copy_announces_nothing(site):
    write(site.inbox / "a")
    async with site.watching(operations=EVERYTHING):
        await site.until()
    shutil.copytree(site.inbox.rename(site.directory / "away"), site.inbox)
    async with site.watching(operations=EVERYTHING):
        await site.let_it_look()
    assert site.announced() == ["a"]


async def test_a_flow_does_not_feed_on_its_own_output(site):
    write(site.inbox / "a")
    async with site.watching(directory=site.inbox / "copy", send={"url": f"file://{site.inbox}/sent"}):
        await site.let_it_look()
    assert site.announced() == ["a"]
    assert (site.inbox / "sent" / "a").exists()


async def test_discard_never_touches_the_watched_file(site):
    write(site.inbox / "a")
    async with site.watching(discard=True):
        await site.until()
    assert (snapshot(site.inbox), snapshot(site.data)) == ({"a": b"content"}, {})
    with pytest.raises(ValueError, match="discard"):
        site.watching(discard=True, download=False)


async def test_settings_that_would_overwrite_the_source_or_announce_the_journal_are_refused(site):
    (site.directory / "alias").symlink_to(site.inbox)
    with pytest.raises(SettingsError, match="over those that it reads"):
        await site.watching(directory=site.directory / "alias").run()
    with pytest.raises(SettingsError, match="own state"):
        await site.watching(watch={"watch": site.directory}).run()


@pytest.mark.parametrize(
    ("library", "extra", "flow"),
    [
        ("watchfiles", "watch", {"source": {"watch": "nowhere"}}),
        ("aioftp", "ftp", {"source": {"poll": "ftp://127.0.0.1:1/"}}),
        ("aioftp", "ftp", {"source": {"url": "ftp://127.0.0.1:1/{time:%H}", "schedule": "0 0 1 1 *"}}),
        ("aioftp", "ftp", {"send": {"url": "ftps://127.0.0.1:1/"}}),
    ],
)
async def test_a_missing_extra_names_the_install_command(site, monkeypatch, library, extra, flow):
    find = importlib.util.find_spec
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None if name == library else find(name))
    with pytest.raises(SettingsError, match=rf"pip install .*\[{extra}\]"):
        await site.pump(**flow).run()

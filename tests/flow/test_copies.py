"""`duplicates_by`: one copy of a content is delivered, and the others are not lost while that is in doubt."""

# ruff: noqa: F811

import asyncio
import hashlib

import pytest

from pump import Announcement, Kind, Reject
from pump.announcement import Checksum
from pump.errors import PermanentError, SettingsError
from tests.workflow.conftest import site  # noqa: F401

ACCEPTED, DUPLICATE = Kind.ACCEPTED, Kind.DUPLICATE


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr("pump.flow.pipeline.RECONSIDER_INTERVAL", 0.05)


async def announce(site, name, content="x", *, there=True, **fields):
    if there:
        site.write(f"origin/{name}", content)
    fields = fields or {"checksum": Checksum("md5", hashlib.md5(content.encode()).digest())}
    await site.pump.announce(Announcement(base_url=f"file://{site.origin}", rel_path=name, **fields))
    return next(event.kind for event in reversed(site.events) if event.kind in (ACCEPTED, DUPLICATE))


def present(site):
    return {str(p.relative_to(site.data)): p.read_text() for p in site.data.rglob("*") if p.is_file()}


@pytest.mark.parametrize(
    ("by", "landed"),
    [("path", ["a/x", "b/x", "c/x", "c/y"]), ("name", ["a/x", "c/x", "c/y"]), ("content", ["a/x", "c/x"])],
)
async def test_what_counts_as_a_copy(site, by, landed):
    async with site.running(f'FLOW\nduplicates_by = "{by}"'):
        for name, content in (("a/x", "1"), ("b/x", "1"), ("c/x", "2"), ("c/y", "1")):
            await announce(site, name, content)
        await site.sees(Kind.DELIVERED, len(landed))
    async with site.running():
        assert await announce(site, "b/x", "1") is DUPLICATE
    assert sorted(present(site)) == landed and len(site.seen(ACCEPTED)) == len(landed)


@pytest.mark.parametrize(("by", "verdict"), [("name", DUPLICATE), ("content", ACCEPTED)])
async def test_size_and_time_tell_a_copy_only_together_with_the_name(site, by, verdict):
    async with site.running(f'FLOW\nduplicates_by = "{by}"'):
        await announce(site, "a/x", size=1, mtime=1e9)
        assert await announce(site, "b/x", size=1, mtime=1e9) is verdict
        assert await announce(site, "c/x", size=1) is ACCEPTED
        assert await announce(site, "d/x", size=1) is ACCEPTED


async def test_a_file_may_go_back_to_an_earlier_content(site):
    async with site.running('FLOW\nduplicates_by = "content"'):
        for count, content in enumerate("121", start=1):
            await announce(site, "x", content)
            await site.sees(Kind.DELIVERED, count)
    assert present(site) == {"x": "1"}


async def test_a_first_copy_that_its_origin_lacks_is_fetched_from_the_second(site):
    async with site.running('FLOW\nduplicates_by = "content"'):
        await announce(site, "first", there=False)
        await site.sees(Kind.RETRY)
        assert await announce(site, "second") is DUPLICATE
        await site.sees(Kind.DELIVERED)
    assert present(site) == {"first": "x"}


@pytest.mark.parametrize(
    ("error", "engine"), [(PermanentError, "sqlite"), (Reject, "sqlite"), (PermanentError, "postgresql")]
)
async def test_the_second_copy_is_delivered_if_the_first_ends_otherwise(site, request, error, engine):
    class Hook:
        async def after_accept(self, item):
            if item.rel_path == "first":
                await go.wait()
                raise error("not this one")

    go = asyncio.Event()
    top = f'journal = "{request.getfixturevalue("database").url}"\n' if engine == "postgresql" else ""
    async with site.running(top + 'FLOW\nduplicates_by = "content"', hooks=[Hook()]):
        verdicts = [await announce(site, name) for name in ("first", "second", "third")]
        go.set()
        await site.sees(Kind.DELIVERED)
        assert await announce(site, "fourth") is DUPLICATE
    assert verdicts == [ACCEPTED, DUPLICATE, DUPLICATE]
    assert present(site) == {"second": "x"}


async def test_a_spare_outlasts_a_restart_without_the_setting_and_takes_over_from_a_superseded_copy(site):
    async with site.running('FLOW\nduplicates_by = "content"'):
        for name in ("latest", "archived"):
            await announce(site, name, "1", there=False)
    async with site.running("FLOW"):
        await announce(site, "latest", "2")
        await site.sees(Kind.SUPERSEDED)
        site.write("origin/archived", "1")
        await site.sees(Kind.DELIVERED, 2)
    assert present(site) == {"latest": "2", "archived": "1"}


@pytest.mark.parametrize("key", ['duplicates = "keep"', 'operations = ["create", "remove"]'])
def test_settings_with_which_it_cannot_work_are_refused(site, key):
    with pytest.raises(SettingsError, match="duplicates_by"):
        site.configure(f'FLOW\nduplicates_by = "name"\n{key}')


async def test_a_file_is_brought_up_to_date_though_its_new_content_is_known(site):
    async with site.running('FLOW\nduplicates_by = "content"'):
        for count, (name, content) in enumerate((("latest", "1"), ("second", "2")), start=1):
            await announce(site, name, content)
            await site.sees(Kind.DELIVERED, count)
        assert await announce(site, "latest", "2") is ACCEPTED
        await site.sees(Kind.DELIVERED, 3)
        await announce(site, "latest", "3")
        await site.sees(Kind.DELIVERED, 4)
        assert await announce(site, "third", "2") is DUPLICATE
    assert present(site) == {"latest": "3", "second": "2"}


async def test_a_first_copy_that_has_been_overwritten_stands_for_no_other(site):
    async with site.running('FLOW\nduplicates_by = "content"'):
        for count, content in enumerate("12", start=1):
            await announce(site, "latest", content)
            await site.sees(Kind.DELIVERED, count)
        assert await announce(site, "first", "1") is ACCEPTED
        await site.sees(Kind.DELIVERED, 3)
    assert present(site) == {"latest": "2", "first": "1"}


@pytest.mark.parametrize("by", ["name", "content"])
async def test_each_version_of_a_file_that_two_directories_have_is_delivered_once(site, by):
    async with site.running(f'FLOW\nduplicates_by = "{by}"'):
        for count, content in enumerate("12", start=1):
            await announce(site, "a/latest", content)
            await site.sees(Kind.DELIVERED, count)
        assert [await announce(site, "b/latest", content) for content in "12"] == [DUPLICATE, DUPLICATE]


@pytest.mark.parametrize("engine", ["sqlite", "postgresql"])
async def test_another_copy_is_fetched_when_the_first_is_overwritten(site, request, engine):
    top = f'journal = "{request.getfixturevalue("database").url}"\n' if engine == "postgresql" else ""
    async with site.running(top + 'FLOW\nduplicates_by = "content"'):
        await announce(site, "latest", "1")
        await site.sees(Kind.DELIVERED)
        assert await announce(site, "first", "1") is DUPLICATE
    async with site.running():
        await announce(site, "latest", "2")
        await site.sees(Kind.DELIVERED, 3)
    assert present(site) == {"latest": "2", "first": "1"}


@pytest.mark.parametrize("by", ["name", "content"])
async def test_an_empty_file_is_no_copy_of_another(site, by):
    async with site.running(f'FLOW\nduplicates_by = "{by}"'):
        assert [await announce(site, name, "") for name in ("00/done", "06/done")] == [ACCEPTED, ACCEPTED]

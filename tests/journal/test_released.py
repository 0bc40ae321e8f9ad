"""Whatever a release has left in a journal, this one can read and finish."""

import hashlib
from pathlib import Path

import pytest

from pump import Kind, Pump
from pump.journal.retries import Selection
from pump.service.commands.history import tell_stories
from pump.service.commands.retries import list_items, revive_items
from pump.service.commands.status import read_status
from pump.service.commands.workflow import list_sets, read_checklist
from pump.service.control import ask
from tests.journal.released import at_home, install, migrations
from tests.journal.released.__main__ import announcement
from tests.support.waiting import eventually_async

# For each released format, the SHA-256 of its migration files.
FROZEN = {1: "6e21d6e112a2d088184c8d696ef4f37ab0e0b4b02cb86679939013beafe24b1a"}


@pytest.mark.parametrize("number", FROZEN)
def test_a_released_migration_is_never_edited(number):
    assert hashlib.sha256(b"".join(map(Path.read_bytes, migrations(number)))).hexdigest() == FROZEN[number]


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request):
    return request.getfixturevalue("database").url if request.param == "postgresql" else None


@pytest.fixture(params=FROZEN)
def released(request, tmp_path, database_url):
    with at_home(tmp_path, database_url) as settings:
        install(request.param, settings, database_url)
        yield settings


async def unfinished(settings):
    listed = await ask(settings, list_items, selection=Selection(), limit=100)
    return {(each.url.rpartition("/")[2], each.state, each.step, each.attempts > 0) for each in listed}


async def test_each_record_of_a_released_journal_is_read(released):
    assert await unfinished(released) == {
        ("20250131_02", "waiting", "", False),
        ("retried", "waiting", "download", True),
        ("landed", "waiting", "after_work Trouble", True),
        ("dead", "dead", "after_work Trouble", True),
        ("refused", "dead", "admit", True),
        ("", "dead", "task fragile", True),
        ("", "waiting", "task patient", False),
    }
    [run] = await ask(released, list_sets)
    assert (run.key, run.state, run.members) == (
        {"date": "20250131"},
        "open",
        {"01": "done", "02": "under way"},
    )
    assert await ask(released, read_checklist) == {"rivers": {"a": 1}}
    [story] = await ask(released, tell_stories, text="20250131_01", flow=None, limit=10)
    assert story.outcome == "delivered"
    flow = (await ask(released, read_status)).flows["feed"]
    assert (flow.received, flow.delivered, flow.waiting, flow.dead) == (6, 1, 3, 2)


async def test_the_work_in_a_released_journal_is_finished(released):
    Path("data").mkdir()
    for name in ("origin/retried", "origin/20250131_02", "data/landed", "data/dead", "mended"):
        Path(name).write_text(Path(name).name)

    async def only_the_refusal_is_left():
        return await unfinished(released) == {("refused", "dead", "admit", True)}

    async with Pump(released) as pump:
        [verdict] = await pump.announce(announcement("20250131_01"))
        assert verdict.kind is Kind.DUPLICATE
        assert await ask(released, revive_items, selection=Selection()) >= 3
        await eventually_async(only_the_refusal_is_left)
        assert (await pump.status()).flows["feed"].delivered == 5
    assert {file.name: file.read_text() for file in Path("data").iterdir()} == {
        name: name for name in ("retried", "20250131_02", "landed", "dead")
    }
    assert [Path(name).exists() for name in ("converted-20250131", "waited", "mended")] == [True, True, False]

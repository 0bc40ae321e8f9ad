"""`cleanup` deletes no file that has just arrived, or that an item still needs."""

# ruff: noqa: F811

import os

import pytest

from pump import Kind
from pump.service.pump import runtime_of
from tests.workflow.conftest import site  # noqa: F401
from tests.workflow.support import start

LONG_AGO = 1_000_000_000


def cleanup(base, age):
    return f"""
        [[task]]
        name = "tidy"
        plugin = "cleanup"
        base_path = "{base}"
        match = '^(?!origin/).*dat$'
        options = {{ max_age = "{age}" }}
    """


def present(site):
    found = (str(path.relative_to(site.directory)) for path in site.directory.rglob("*.dat"))
    return sorted(path for path in found if not path.startswith("origin/"))


@pytest.mark.parametrize("base", [".", "link"])
async def test_a_landed_file_ages_from_its_arrival_even_when_the_journal_has_forgotten_it(site, base):
    os.utime(site.write("other/foreign.dat"), (LONG_AGO, LONG_AGO))
    (site.directory / "link").symlink_to(site.directory)
    flow = f'FLOW\nsend = {{ url = "file://{site.directory}/sent" }}\n'
    async with site.running(flow + cleanup(base, "1h")) as pump:
        await site.deliver("new.dat", mtime=LONG_AGO)
        await site.sees(Kind.DELIVERED)
        assert (site.data / "new.dat").stat().st_mtime == LONG_AGO
        await runtime_of(pump).workflow.chain.commit(lambda t: t.execute("DELETE FROM targets"))
        await start(site, "tidy")
        assert present(site) == ["data/new.dat", "sent/new.dat"]
        await pump.reload(site.configure(flow + cleanup(base, "1ms")))
        await start(site, "tidy")
    assert present(site) == []


async def test_a_landed_file_outside_every_flows_directory_ages_from_its_arrival_too(site):
    (site.directory / "archive").mkdir()
    archive = """
        [[task]]
        name = "archive"
        match = "moved"
        command = ["mv", "{path}", "archive/"]
    """
    flow = 'FLOW\ntasks = ["archive"]\n'
    async with site.running(flow + archive + cleanup(".", "1h")) as pump:
        await site.deliver("moved.dat", "stays.dat", mtime=LONG_AGO)
        await site.sees(Kind.DELIVERED, 2)
        site.file.write_text(site.file.read_text().replace('"data"', '"elsewhere"'))
        await pump.reload()
        await start(site, "tidy")
    assert present(site) == ["archive/moved.dat", "data/stays.dat"]


async def test_the_files_of_unfinished_and_dead_items_are_spared(site):
    class Hook:
        def after_work(self, item):
            if item.rel_path == "waiting.dat":
                raise OSError("not yet")

    failing = (
        'FLOW\ntasks = ["fail"]\n[[task]]\nname = "fail"\nmatch = "dead"\ncommand = ["false"]\nattempts = 1\n'
    )
    async with site.running(failing + cleanup(".", "1ms"), hooks=[Hook()]):
        await site.deliver("waiting.dat", "dead.dat", "done.dat", mtime=LONG_AGO)
        for kind in (Kind.RETRY, Kind.DEAD, Kind.DELIVERED):
            await site.sees(kind)
        await start(site, "tidy")
    assert present(site) == ["data/dead.dat", "data/waiting.dat"]

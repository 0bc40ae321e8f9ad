import asyncio

import pytest

from pump import Settings
from pump.errors import UnavailableError
from pump.events import Events
from pump.journal import open_journal
from pump.journal.workflow import jobs
from pump.journal.workflow.jobs import JobSpec
from tests.support.waiting import eventually_async


async def test_a_host_that_is_cut_off_gives_up_its_duty_before_another_gets_it_and_its_job(
    tmp_path, database, relay, monkeypatch
):
    monkeypatch.setattr("pump.journal.leases.LEASE", 3.0)
    monkeypatch.setattr("pump.journal.leases.RENEWAL", 1.0)
    link, happened = relay(database.server.port), []
    far = Settings(state=tmp_path / "far", journal=database.address(port=link.port))
    near = Settings(state=tmp_path / "near", journal=database.url)

    async def poll_until_cut_off(journal):
        with pytest.raises(UnavailableError, match="lease"):
            async with journal.leader_lock("poll"):
                happened.append("far polls")
                link.silence()
                try:
                    await asyncio.Event().wait()
                finally:
                    happened.append("far gives up")

    async with open_journal(far, Events()) as lost, open_journal(near, Events()) as other:

        def start_job(transaction):
            jobs.add(transaction, "task", [JobSpec()], 0, run=1, root=1)
            return jobs.claim(transaction, lost.database.owner, jobs.select(transaction, "run = 1"), 0)

        [job] = await lost.database.run(start_job)
        polling = asyncio.create_task(poll_until_cut_off(lost))
        await eventually_async(lambda: happened)
        async with other.leader_lock("poll"):
            happened.append("near polls")
        link.resume()
        await polling
        assert not await lost.database.run(lambda transaction: jobs.is_claimed(transaction, job))
    assert happened == ["far polls", "far gives up", "near polls"]

"""Revising the waiting items, as after an upgrade or an edit of `directory`."""

from pump import Announcement, Settings
from pump.item import DownloadUrl, WorkItem, pack
from pump.journal import open_journal
from pump.journal.items import revision
from pump.routing.origins import Trust


async def test_each_page_costs_the_same_however_many_items_wait_and_none_is_missed(tmp_path):
    url = "https://origin.example/a"
    item = WorkItem(flow="f", announcement=Announcement.from_url(url), link=DownloadUrl(url, "o", Trust.OWN))
    revised = []

    def revise(item):
        revised.append(item)
        return ""

    def add(transaction, numbers):
        for number in numbers:
            sql = "INSERT INTO items (id, flow, record, subject, dead, turn) VALUES (?, 'f', ?, '', ?, 0)"
            transaction.execute(sql, (number, pack(item), number % 2))

    def steps_of_a_page(transaction):
        connection = next(v for v in vars(transaction).values() if hasattr(v, "set_progress_handler"))
        steps = []
        connection.set_progress_handler(lambda: steps.append(1), 100)
        revision.revise_some(transaction, "f", lambda item: "", 0, 0.0)
        connection.set_progress_handler(None, 0)
        return len(steps)

    settings = Settings(state=tmp_path, flow={"name": "f", "directory": tmp_path / "data"})
    async with open_journal(settings) as journal:
        run = journal.database.run
        await run(lambda transaction: add(transaction, range(1, 2001)))
        few = await run(steps_of_a_page)
        await run(lambda transaction: add(transaction, range(2001, 20_001)))
        assert await run(steps_of_a_page) < 1.5 * few
        await journal.items(settings.flow[0]).revise(revise, 0.0)
    assert len(revised) == 20_000

"""The order in which a journal gives out a flow's items."""

from tests.journal.conftest import ORIGIN, Desk


async def test_the_most_urgent_are_claimed_first_and_then_the_oldest(journal):
    masks = [{"accept": "/top", "priority": 5}, {"accept": "/low", "priority": -1}, {"accept": ".*"}]
    desk = Desk(journal, mask=masks)
    for path in "low1", "usual", "low2", "top":
        await desk.admit(path)
    assert [item.rel_path for item in await desk.claim(limit=3)] == ["top", "usual", "low1"]


async def test_a_probe_can_pass_over_the_oldest_but_never_over_all(desk):
    for path in "abcd":
        await desk.admit(path)
    for skip, expected in (1, "b"), (100, "d"):
        [item], _ = await desk.items.claim(ORIGIN, desk.now, limit=1, retries=1, skip=skip)
        assert item.rel_path == expected

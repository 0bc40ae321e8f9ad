"""The tables that tell files apart, on each engine."""

from pump import Announcement, Flow
from pump.flow.stages.filter import Filter
from pump.journal.items import datasets, variants
from pump.routing.origins import Trust
from pump.routing.queries import Variant


async def test_the_last_query_at_a_path_is_remembered_until_its_time_is_up(journal):
    async def record(family, query, now):
        arrived = [Variant(family, query)]
        [collides] = await journal.database.run(lambda t: variants.record(t, "f", arrived, now, now + 10))
        return collides

    assert [await record(b"a", query, 0) for query in (b"1", b"1", b"2", b"")] == [False, False, True, True]
    await record(b"other", b"1", 20)
    assert not await record(b"a", b"3", 20)


async def test_each_dataset_keeps_its_own_key(journal):
    async def key_in(dataset):
        extra = {"properties": {"metadata_id": dataset}}
        announcement = Announcement(base_url="https://h/", rel_path="a", data_id="same", extra=extra)
        [(item, _)] = (
            Filter(Flow(name="f", directory="/data")).judge(announcement, Trust.PUBLIC, 0).candidates
        )
        await journal.database.run(lambda t: datasets.assign_keys(t, "f", [item], 0, 10))
        return item.key

    one, two, two_again, one_again = [await key_in(dataset) for dataset in ("one", "two", "two", "one")]
    assert one == one_again != two == two_again
    await journal.database.run(lambda t: t.execute("UPDATE datasets SET files = ?", (b"damaged",)))
    assert await key_in("one") == one

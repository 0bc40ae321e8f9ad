"""A flow or task that is renamed or removed leaves no work behind in silence."""

# ruff: noqa: F811

import os

import pytest

from pump import Kind, Pump, PumpError
from pump.monitor.renames import Names
from pump.service.commands.retries import move_items
from pump.service.commands.workflow import start_task
from tests.notify.test_notices import hook  # noqa: F401
from tests.support.waiting import eventually_async
from tests.workflow.conftest import site  # noqa: F401

FILES = ["a", "b", "c"]


def flow(name, more=""):
    return f"""
        [[flow]]
        name = "{name}"
        directory = "data"
        mirror = false
        origins = ["file://ORIGIN"]
        mask = {{ accept = '.*' }}
        {more}
    """


async def leave_waiting(site, pump):
    await pump.announce(*((site.origin / name).as_uri() for name in FILES))
    await site.sees(Kind.RETRY, len(FILES))


async def all_arrive(site, name):
    for file in FILES:
        site.write(f"origin/{file}", file)
    assert {event.flow for event in await site.sees(Kind.DELIVERED, len(FILES))} == {name}
    assert sorted(os.listdir(site.data)) == FILES


def stranded(site):
    return [event for event in site.seen(Kind.ALARM) if event.subject.startswith("stranded")]


async def test_a_flow_whose_name_alone_is_edited_keeps_its_items_at_a_reload_and_a_restart(site):
    async with site.running(flow("old")) as pump:
        await leave_waiting(site, pump)
        await pump.reload(site.configure(flow("new")))
        await eventually_async(lambda: any(event.flow == "new" for event in site.seen(Kind.RETRY)))
    async with site.running(flow("newer")) as pump:
        await all_arrive(site, "newer")
        status = await pump.status()
    assert (status.healthy, list(status.flows), stranded(site)) == (True, ["newer"], [])


@pytest.mark.parametrize("at", ["reload", "restart"])
async def test_items_of_a_flow_that_is_gone_raise_an_alarm_until_they_are_moved(site, hook, at):
    notices = f'notices = {{ webhook = "{hook.url}" }}\n'
    edited = notices + flow("new", "batch = 7")

    async def check(pump):
        await eventually_async(lambda: hook.posts)
        status = await pump.status()
        assert (status.healthy, status.flows["old"].state, status.flows["old"].waiting) == (False, "stuck", 3)
        assert "pump retry move SETTINGS --flow old --to NAME" in status.flows["old"].reason
        with pytest.raises(PumpError, match="still in use"):
            await site.run_command(move_items, flow="new", to="new")
        assert await site.run_command(move_items, flow="old", to="new") == 3
        await all_arrive(site, "new")
        assert (await pump.status()).healthy

    async with site.running(notices + flow("old")) as pump:
        await leave_waiting(site, pump)
        if at == "reload":
            await pump.reload(site.configure(edited))
            await check(pump)
    if at == "restart":
        async with site.running(edited) as pump:
            await check(pump)
    assert [(post["flow"], post["subject"]) for post in hook.posts] == [("old", "stranded items")]
    assert len(stranded(site)) == 1


async def test_a_drain_reports_stranded_items_until_they_are_dropped(site):
    async with site.running(flow("old")) as pump:
        await leave_waiting(site, pump)
    site.configure(flow("other", "batch = 7"))
    drain = site.command("run", "--drain")
    assert (drain.returncode, 'no running pump has the flow "old"' in drain.stderr) == (1, True)
    assert site.command("retry drop", "--flow", "old", "--all").stdout == "3 items dropped.\n"
    assert site.command("run", "--drain").returncode == 0


async def test_jobs_follow_a_renamed_task_and_those_of_a_removed_one_raise_an_alarm(site):
    def tasks(**words):
        return "".join(
            f'[[task]]\nname = "{n}"\ncommand = ["./note", "{word}"]\n' for n, word in words.items()
        )

    async with site.running(tasks(first="1", second="2", third="3")):
        pass
    for name in ("first", "second", "third"):
        await site.run_command(start_task, name=name, key={}, files=[], alone=False, again=False)
    async with site.running(tasks(renamed="1", edited="two")) as pump:
        await eventually_async(lambda: site.notes == ["1"] and len(stranded(site)) == 2)
        assert [event.step for event in stranded(site)] == ["second", "third"]
        assert not (await pump.status()).healthy
    assert site.command("retry move", "--task", "second", "--to", "edited").stdout == "1 job moved.\n"
    assert site.command("retry drop", "--task", "third", "--all").stdout == "1 job dropped.\n"
    async with site.running() as pump:
        await eventually_async(lambda: site.notes == ["1", "two"])
        assert (await pump.status()).healthy


async def test_a_flow_that_another_host_runs_is_left_to_it(site, database):
    def host(name, text):
        return site.configure(f'journal = "{database.url}"\nstate = "{name}"\n{text}')

    async def sees_both(pump):
        return len((await pump.status()).pumps) == 2

    a, b = Pump(host("a", flow("old"))), Pump(host("b", flow("old")))
    with a.events.listening(site.events.append), b.events.listening(site.events.append):
        async with a:
            async with b:
                await leave_waiting(site, a)
                await eventually_async(lambda: sees_both(a))
                await a.reload(host("a", flow("new")))
                status = await a.status()
                assert (status.healthy, status.flows["old"].waiting) == (True, 3)
                with pytest.raises(PumpError, match="still in use"):
                    await site.run_command(move_items, flow="old", to="new")
            await a.status()
            await all_arrive(site, "new")
    assert not stranded(site)


@pytest.mark.parametrize(
    ("before", "after", "renamed"),
    [
        ({"a": b"1", "b": b"2"}, {"c": b"2", "d": b"1"}, {"a": "d", "b": "c"}),
        ({"a": b"1"}, {"b": b"2"}, {}),
        ({"a": b"1", "b": b"1"}, {"b": b"1"}, {}),
        ({"a": b"1", "b": b"1"}, {"c": b"1"}, {}),
        ({"a": b"1"}, {"b": b"1", "c": b"1"}, {}),
    ],
)
def test_only_an_edit_with_one_reading_counts_as_a_rename(before, after, renamed):
    assert Names(before).after(after).renamed == renamed

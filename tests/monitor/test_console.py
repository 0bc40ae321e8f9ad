"""The console's JSON API: who may do what, and that it agrees with the commands."""

import asyncio
import time

import aiohttp
import pytest

from pump import Kind, PermanentError
from pump.errors import UnavailableError
from pump.journal.engines.sqlite import SQLite
from pump.journal.items.admin import Selection
from pump.monitor.audit import Operator
from pump.service.commands.console import read_audit, read_chart
from pump.service.commands.retries import list_items, revive_items
from pump.service.console import tokens
from pump.service.console.views import VIEWS
from pump.service.control import run_command
from pump.service.pump import runtime_of
from tests.monitor.support import FAILING_TASK, MONITOR, Client, Fragile, becomes, get, token_for
from tests.servers.base import free_port
from tests.support.process import run_pump
from tests.support.waiting import eventually_async


async def test_nothing_is_done_without_a_valid_login(world):
    async with world.pump(top=MONITOR) as pump:
        good, state = token_for(pump), pump.settings.state
        claim, signature = token_for(pump, "mallory").split(".")[0], good.split(".")[1]
        expired = tokens.issue(state, tokens.ConsoleLogin("ada", time.time() - 1))
        for token in (None, "", "x", "é.é", expired, f"{claim}.{signature}"):
            assert (await Client(pump, token).act("pause"))[0] == 401
            assert (await Client(pump, token).read("audit"))[0] == 401
        assert (await get(pump, "api/actions/pause", "POST", data="{}", cookies={"token": good}))[0] == 401
        assert (await get(pump, "api/actions/pause", headers={tokens.HEADER: good}))[0] == 405
        assert (await get(pump, "api/actions/pause", "OPTIONS"))[
            0
        ] == 405  # so no other site's script may ask
        assert (await pump.status()).flows["f"].state == "quiet"
        assert await Client(pump, good).act("pause") == (200, {"count": 1, "text": "Paused flow f."})
        assert (state / tokens.KEY_FILE).stat().st_mode & 0o777 == 0o600
        tokens.revoke(state)
        assert (await Client(pump, good).act("resume"))[0] == 401


async def test_it_answers_only_to_its_own_names_and_loads_nothing_from_elsewhere(world):
    async with world.pump(top=MONITOR | {"console_url": "https://Pump.example.org/ops"}) as pump:
        for host, code in (
            ("rebound.example", 403),
            ("pump.example.org", 200),
            ("[::1]:80", 200),
            ("[", 403),
        ):
            for path in ("", "api/status"):
                assert (await get(pump, path, headers={"Host": host}))[0] == code
        assert (await get(pump, "healthz", headers={"Host": "rebound.example"}))[0] == 200
        for path in ("", "page.js", "page.css"):
            async with aiohttp.request("GET", runtime_of(pump).monitor_url + path) as answer:
                assert "default-src 'none'" in answer.headers["Content-Security-Policy"]
                assert "://" not in await answer.text()


async def test_the_command_prints_a_link_that_logs_its_user_in(world):
    file = world.directory / "settings.toml"
    file.write_text('state = "state"\nmonitor = "127.0.0.1:0"\n')

    async def command(*words):
        return await asyncio.to_thread(run_pump, *words, env={"SUDO_USER": "ada"})

    async with world.pump(top=MONITOR) as pump:
        url, token = (await command("console", file, "--for", "1m")).stdout.strip().split("#login=")
        assert url == runtime_of(pump).monitor_url
        assert tokens.verify(pump.settings.state, token, time.time() + 61) is None
        await Client(pump, token).act("pause", flow="f")
    [line] = (await command("audit", file)).stdout.splitlines()[1:]
    assert " ".join(line.split()[1:]) == "ada console set paused flow=f paused=true flow f"


async def test_wrong_addresses_and_arguments_get_a_clear_answer(world):
    async with world.pump(top=MONITOR) as pump:
        client = Client(pump, token_for(pump))
        for name in VIEWS:
            for query in ("", f"?id={2**64}&after=-1", "?name=%00&text=%00&key=%00&key=a=%ff"):
                for prefix in ("", "api/"):
                    code, text = await get(pump, prefix + name + query, headers=client.headers)
                    assert code in (200, 400, 404), (name, query, text)
        code, answer = await client.act("drop", selection={"flows": "f"})
        assert (code, "flows" in answer["error"]) == (400, True)
        assert (await client.act("pause", flow="g"))[0] == 400
        assert (await client.act("explode"))[0] == 404


async def test_a_drop_touches_no_more_than_its_preview_counted(world):
    async with world.pump(Fragile(), top=MONITOR) as pump:
        client = Client(pump, token_for(pump))
        for name in ("bad1", "bad2"):
            world.post(name)
        await world.until(Kind.DEAD, 2)
        _, preview = await client.act("drop/preview", selection={"flow": "f"})
        assert preview["text"].startswith("Drop 2 dead items?")
        world.post("bad3")
        await world.until(Kind.DEAD, 3)
        assert (await client.act("drop", selection={"flow": "f"}, at_most=2))[0] == 409
        assert (await client.act("drop", **preview["arguments"]))[1]["count"] == 2
        [left] = await run_command(pump.settings, list_items, selection=Selection(), limit=9)
        assert left.url.endswith("bad3")


async def test_the_queues_actions_leave_out_the_jobs_that_it_does_not_list(world):
    async with world.pump(top=MONITOR | {"task": FAILING_TASK}) as pump:
        client = Client(pump, token_for(pump))
        assert (await client.act("rerun", name="model", key={"date": "20260101"}))[0] == 200
        await world.until(Kind.JOB_DEAD)
        assert (await client.act("drop", selection={"items_only": True}))[1]["count"] == 0
        assert (await client.act("drop/preview", selection={}))[1]["count"] == 1


async def test_errors_are_grouped_by_cause_and_a_cause_is_a_filter(world):
    class Picky:
        def after_work(self, item):
            raise PermanentError(f'"{item.path.name}" is too old' if "old" in item.path.name else "no room")

    async with world.pump(Picky, top=MONITOR) as pump:
        for name in (*(f"old{n}" for n in range(60)), "new"):
            world.post(name)
        await world.until(Kind.DEAD, 61)
        client = Client(pump)
        first = (await client.read("queue", state="dead"))[1]["pages"]["dead"]
        (cause, many), (_, few) = first["causes"]
        assert (first["count"], len(first["items"]), first["more"], many, few) == (61, 50, True, 60, 1)
        rest = (await client.read("queue", state="dead", after=first["items"][-1]["id"]))[1]["pages"]["dead"]
        assert (rest["count"], len(rest["items"]), rest["more"]) == (61, 11, False)
        assert (await client.read("queue", error=cause))[1]["pages"]["dead"]["count"] == 60
        assert (await client.read("queue", origin="https://other"))[1]["pages"]["dead"]["count"] == 0


async def test_a_search_that_runs_out_of_time_says_so_and_can_go_on(world, monkeypatch):
    monkeypatch.setattr("pump.journal.items.survey._AT_ONCE", 2)
    monkeypatch.setattr("pump.service.console.visit.SEARCH_SECONDS", -1)
    async with world.pump(Fragile(), top=MONITOR) as pump:
        for number in range(9):
            world.post(f"bad{number}")
        await world.until(Kind.DEAD, 9)
        part = (await Client(pump).read("queue", name="bad"))[1]["pages"]["dead"]
        whole = (await Client(pump).read("queue", name="bad", whole=1))[1]["pages"]["dead"]
        assert (part["count"], part["complete"], whole["count"], whole["complete"]) == (3, False, 9, True)
        assert "Search the rest" in (await get(pump, "queue?name=bad"))[1]


async def test_a_search_counts_all_and_puts_the_dead_file_first(world):
    async with world.pump(Fragile(), top=MONITOR) as pump:
        world.post("obs_bad")
        await world.until(Kind.DEAD)
        for number in range(25):
            world.post(f"obs_{number}")
        await world.until(count=25)
        found = (await Client(pump).read("files", text="obs_", whole=1))[1]["found"]
        rest = (await Client(pump).read("files", text="obs_", offset=20, whole=1))[1]["found"]
    assert (found["total"], found["stories"][0]["outcome"], len(rest["stories"])) == (26, "dead", 6)


async def test_a_waiting_file_says_why(world):
    origin = f"http://127.0.0.1:{free_port()}"
    async with world.pump(top=MONITOR, origins=()) as pump:
        client = Client(pump, token_for(pump))
        await pump.announce(f"{origin}/a.dat")

        async def says(words):
            [story] = (await client.read("files", text="a.dat"))[1]["found"]["stories"]
            [item] = await run_command(
                pump.settings, list_items, selection=Selection(origin=f"{origin.upper()}/"), limit=9
            )
            return words in story["reason"] and words in item.reason

        await eventually_async(lambda: says(f"its origin {origin} is down: "))
        await client.act("pause", origin=origin)
        await eventually_async(lambda: says(f"its origin {origin} is paused by an operator"))
    [item] = await run_command(pump.settings, list_items, selection=Selection(), limit=9)
    assert item.reason == "pump is not running"


async def test_a_replay_of_one_item_spares_files_with_longer_names(world):
    async with world.pump(top=MONITOR) as pump:
        world.post("a")
        [first] = await world.until()
        world.post("a.gz")
        await world.until(count=2)
        client = Client(pump, token_for(pump))
        assert (await client.act("replay", text=first.subject))[0] == 409
        assert (await client.act("replay", item=first.item))[1]["count"] == 1
        assert (await world.until(count=3))[-1].subject == first.subject


async def test_no_line_of_a_jobs_output_is_shown_without_a_login(world):
    async with world.pump(tasks=["model"], top=MONITOR | {"task": FAILING_TASK}) as pump:
        world.post("a")
        [dead] = await world.until(Kind.DEAD)
        [job] = (await Client(pump).read("jobs"))[1]["jobs"]["rows"]
        for name in VIEWS:
            for prefix in ("", "api/"):
                number = job["id"] if name == "job" else dead.item
                text = (await get(pump, f"{prefix}{name}?id={number}"))[1]
                assert "diverged" not in text and "tidying" not in text, name
        _, page = await Client(pump, token_for(pump)).read("job", id=job["id"])
    assert "diverged\ntidying" in page["output"]
    assert (page["job"]["attempts"], page["job"]["duration"] > 0) == (1, True)


@pytest.mark.parametrize("engine", ["sqlite", "postgresql"])
async def test_a_jobs_output_cannot_be_guessed_by_searching_without_a_login(world, engine, request):
    top = MONITOR | {"task": FAILING_TASK}
    if engine == "postgresql":
        top["journal"] = request.getfixturevalue("database").url
    async with world.pump(tasks=["model"], top=top) as pump:
        world.post("secret-run")
        await world.until(Kind.DEAD)

        async def finds(token, **query):
            return "secret-run" in str((await Client(pump, *token).read("queue", whole="1", **query))[1])

        for field in "error", "text":
            assert await finds([token_for(pump)], **{field: "tidying"})
            assert not await finds([], **{field: "tidying"})
            assert await finds([], **{field: "exit code"})


async def test_a_running_jobs_output_is_live(world):
    task = {"name": "model", "command": ["sh", "-c", "echo begun; sleep 600"]}
    async with world.pump(top=MONITOR | {"task": task}) as pump:
        client = Client(pump, token_for(pump))
        target = {"name": "model", "key": {"date": "20260101"}}
        await client.act("rerun", **target)
        await world.until(Kind.JOB_STARTED)
        [job] = (await client.read("jobs", state="running"))[1]["jobs"]["rows"]

        async def has_printed():
            return (await client.read("job", id=job["id"]))[1]["output"] == "begun\n"

        await eventually_async(has_printed)
        assert (await client.act("cancel", **target))[1]["count"] == 1


async def test_a_late_run_is_unhealthy_until_it_is_skipped(world):
    task = {"name": "model", "command": ["sleep", "600"], "key": ["date"], "deadline": "1s"}
    yesterday = time.strftime("%Y%m%d", time.gmtime(time.time() - 86_400))
    async with world.pump(top=MONITOR | {"task": task, "stuck_after": "1s"}) as pump:
        client, target = Client(pump, token_for(pump)), {"name": "model", "key": {"date": yesterday}}
        assert (await client.act("rerun", **target))[0] == 200

        async def health_is(code):
            return (await get(pump, "healthz"))[0] == code

        await eventually_async(lambda: health_is(503))
        attention = (await client.read("status"))[1]["attention"]
        assert ("model", "late") in [(each["name"], each["state"]) for each in attention]
        assert (await client.act("cancel/preview", **target))[1]["count"] == 1
        assert (await client.act("skip", **target))[0] == 200
        await eventually_async(lambda: health_is(200))


async def test_an_operator_can_act_while_the_disk_is_full_and_the_audit_trail_catches_up(world, monkeypatch):
    execute = SQLite.execute

    def full(self, sql, parameters=()):
        if sql.lstrip().startswith(("INSERT", "UPDATE")):
            raise UnavailableError("database or disk is full")
        return execute(self, sql, parameters)

    async with world.pump(top=MONITOR) as pump:
        client = Client(pump, token_for(pump))
        with monkeypatch.context() as patch:
            patch.setattr(SQLite, "execute", full)
            world.post("a")
            await becomes(pump, "stuck")
            assert "The journal cannot be written" in (await get(pump, ""))[1]
            assert (await client.act("pause"))[0] == 200
            assert (await client.read("audit"))[1]["audit"]["total"] == 1
        await run_command(pump.settings, revive_items, selection=Selection(flow="f"))
    page = await run_command(pump.settings, read_audit, limit=9, offset=0)
    assert [(entry.user, entry.via, entry.action) for entry in page.entries] == [
        (*Operator.of_this_process(), "revive items"),
        ("ada", "console", "set paused"),
    ]


@pytest.mark.parametrize(("span", "period"), [("hour", 20), ("week", 3600)])
async def test_charts_outlast_a_restart(world, monkeypatch, span, period):
    for run in (1, 2):
        async with world.pump() as pump:
            world.post(f"file{run}")
            await world.until(count=run)
    later = time.time() + period
    monkeypatch.setattr(time, "time", lambda: later)  # so that each period with a file is over
    points = await run_command(pump.settings, read_chart, flow="f", span=span)
    assert round(sum(point.delivered for point in points) * period) == 2

import asyncio

import pytest

from pump import Kind
from pump.service.commands.workflow import latest_jobs, read_checklist
from tests.support.waiting import eventually_async
from tests.workflow.support import start

WORKER = '''
    """Collects one river."""
    import logging, os, sys
    from pathlib import Path

    import arrow

    from pump import NowcastWorker, WorkerError

    NAME = "collect"
    logger = logging.getLogger(NAME)

    def main():
        worker = NowcastWorker(NAME, description=__doc__)
        worker.init_cli()
        worker.cli.add_argument("river")
        worker.cli.add_date_option("--run-date", default=arrow.get("2020-02-02"), help="The day.")
        worker.run(collect, success, failure)

    def success(parsed_args):
        logger.info("all is well")
        return {"typed": "success typed", "odd": "unheard of"}.get(parsed_args.river, "success")

    def failure(parsed_args):
        logger.critical("it failed")
        return "failure"

    def collect(parsed_args, config, tell_manager):
        logger.debug("in detail")
        match parsed_args.river:
            case "dry":
                raise WorkerError("no water")
            case "bug":
                raise KeyError("oops")
            case "quit":
                sys.exit(0)
            case "vanish":
                os._exit(0)
            case "talk":
                tell_manager("halfway", {"step": 1})
                tell_manager("halfway", {"step": 2})
                return {"heard": tell_manager("need", "rivers").payload}
        return {parsed_args.river: [parsed_args.run_date.isoformat(), Path(config["gauges"]["folder"])]}

    if __name__ == "__main__":
        main()
'''

SETTINGS = """
    config = { gauges = { folder = "g" } }
    [[task]]
    name = "collect"
    worker = "workers.collect"
    args = ["{river}", "--run-date", "{date}"]
    for_each = { river = RIVERS }
    messages = ["halfway", "success typed"]
    checklist_key = "rivers"
""" + "".join(
    f"""
    [[task]]
    name = "on_{number}"
    command = ["./note", "{outcome}", "{{date}}"]
    after = "collect:{outcome}"
    priority = {-number}
    """
    for number, outcome in enumerate(["success", "failure", "crash", "halfway", "success typed"])
)


def rivers(*names):
    return SETTINGS.replace("RIVERS", repr(list(names)))


@pytest.fixture(autouse=True)
def worker(site):
    site.write("plugins/workers/collect.py", WORKER)


async def test_a_worker_gets_its_arguments_and_config_and_its_checklist_is_durable(site):
    site.write("nowcast.yaml", "gauges:\n  folder: $(NOWCAST.ENV.PYTHONUNBUFFERED)/g\n")
    async with site.running(
        rivers("fraser", "nass").replace('{ gauges = { folder = "g" } }', '"nowcast.yaml"')
    ):
        await start(site, "collect")
    assert site.notes == ["success 20250131"]
    entry = ["2025-01-31T00:00:00+00:00", "1/g"]
    assert await site.run_command(read_checklist) == {"rivers": {"fraser": entry, "nass": entry}}
    info, debug = (
        (site.directory / "settings.state/logs" / n).read_text() for n in ("nowcast.log", "nowcast.debug.log")
    )
    assert ("INFO [collect] all is well" in info, "in detail" in info, "in detail" in debug) == (
        True,
        False,
        True,
    )
    assert "fraser" in (await asyncio.to_thread(site.command, "checklist", "--clear")).stdout
    assert await site.run_command(read_checklist) == {}


async def test_each_way_of_ending_has_its_outcome_after_one_attempt(site):
    endings = {
        "dry": ("failure", "no water"),
        "bug": ("crash", "KeyError: 'oops'"),
        "quit": ("crash", "SystemExit"),
        "vanish": ("crash", "exit code 0 without a result"),
        "odd": ("crash", "'unheard of' is not registered"),
    }
    async with site.running(rivers(*endings)):
        await start(site, "collect")
        jobs = await site.run_command(latest_jobs, task="collect", limit=9)
    for job, (outcome, error) in zip(reversed(jobs), endings.values(), strict=True):
        assert (job.state, job.attempts, job.outcome) == ("dead", 1, outcome)
        assert error in job.error
    assert site.notes == ["crash 20250131"]


async def test_messages_reach_the_checklist_and_start_tasks_once(site):
    async with site.running(rivers("talk", "typed")):
        await start(site, "collect")
        checklist = await site.run_command(read_checklist)
    assert checklist["rivers"]["heard"]["step"] == 2
    assert sorted(site.notes) == ["halfway 20250131", "success 20250131", "success typed 20250131"]
    assert [event.detail for event in site.seen(Kind.JOB_PROGRESS)] == ["halfway"] * 2


def test_help_needs_no_settings(site):
    text = " ".join(site.by_hand("workers.collect", "--help").stdout.split())
    assert text.startswith("usage: python -m workers.collect [-h] [--debug]")
    assert "Collects one river." in text
    assert "The day. Use YYYY-MM-DD format. Defaults to 2020-02-02." in text


def test_bad_settings_are_named_before_any_work(site):
    site.file.write_text("tusk = []")
    ended = site.by_hand("workers.collect", "fraser")
    assert (ended.returncode, ended.stderr.count("\n")) == (2, 1)
    assert 'did you mean "task"' in ended.stderr


def test_workers_started_by_hand_continue_the_chain_without_a_pump(site):
    site.configure(rivers("fraser", "nass"))
    assert site.by_hand("workers.collect", "fraser", "--run-date", "2025-01-05").returncode == 0
    debugged = site.by_hand("workers.collect", "nass", "--run-date", "2025-01-05", "--debug")
    assert (debugged.returncode, "in detail" in debugged.stderr) == (0, True)
    assert (site.notes, list(site.json("checklist")["rivers"])) == ([], ["fraser"])
    site.by_hand("workers.collect", "--run-date=2025-01-05", "nass")
    assert site.notes == ["success 20250105"]


async def test_one_job_of_several_that_is_done_anew_by_hand_continues_the_chain(site):
    async with site.running(rivers("fraser", "nass")):
        await start(site, "collect")
        await asyncio.to_thread(site.by_hand, "workers.collect", "nass", "--run-date", "2025-01-31")
        await site.idle()
    assert site.notes == ["success 20250131"] * 2


@pytest.mark.parametrize(("river", "code", "outcome"), [("dry", 1, "failure"), ("bug", 3, "crash")])
async def test_a_running_pump_hears_how_a_worker_started_by_hand_has_ended(site, river, code, outcome):
    async with site.running(rivers(river)):
        ended = await asyncio.to_thread(site.by_hand, "workers.collect", river)
        await site.idle()
    assert (ended.returncode, site.notes) == (code, [f"{outcome} 20200202"])
    assert len(site.seen(Kind.JOB_DEAD)) == 1


def test_a_worker_that_no_task_names_still_runs_by_hand(site):
    site.configure('config = { gauges = { folder = "g" } }')
    ended = site.by_hand("workers.collect", "fraser")
    assert (ended.returncode, "nothing will follow it" in ended.stderr) == (0, True)
    assert list(site.json("checklist")["collect"]) == ["fraser"]


async def test_files_keep_coming_while_a_reload_imports_a_slow_worker(site):
    site.write("plugins/slow.py", "import subprocess; subprocess.run(['./gate', 'import'])")
    async with site.running("FLOW") as pump:
        new = site.configure('FLOW\n[[task]]\nname = "slow"\nworker = "slow"')
        reload = asyncio.create_task(pump.reload(new))
        try:
            await eventually_async(lambda: site.notes)
            await site.deliver("a.txt")
            await site.sees(Kind.DELIVERED)
        finally:
            site.write("open-import")
        assert await reload == []

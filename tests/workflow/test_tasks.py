import asyncio
import hashlib
import os
import time

import pytest

from pump import Kind
from pump.journal.items.admin import Selection
from pump.journal.workflow.job_admin import JobAdmin
from pump.service.commands.retries import drop_items, list_items, revive_items
from pump.service.commands.workflow import latest_jobs, start_task
from pump.service.pump import runtime_of
from pump.workflow.retention import prune
from tests.support.waiting import eventually, eventually_async
from tests.workflow.support import is_alive, start


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr("pump.retry.FIRST_DELAY", 0.0)


async def test_tasks_run_in_order_and_an_inner_list_in_parallel(site):
    async with site.running("""
        FLOW
        tasks = ["first", ["left", "right"], "last"]
        [[task]]
        name = "first"
        command = ["./note", "first", "{path}", "{local_path}", "{stem}", "{kind}", "{flow}"]
        match = '\\.(?P<kind>\\w+)$'
        [[task]]
        name = "left"
        command = ["./gate", "a", "left"]
        [[task]]
        name = "right"
        command = ["./gate", "a", "right"]
        [[task]]
        name = "last"
        command = ["./note", "last"]
    """):
        await site.deliver("obs/a.txt")
        await eventually_async(lambda: len(site.notes) == 3)
        assert site.notes[0] == "first data/obs/a.txt obs/a.txt a txt feed"
        assert sorted(site.notes[1:]) == ["start a left", "start a right"]
        site.write("open-a")
        [delivered] = await site.sees(Kind.DELIVERED)
    assert site.notes[5:] == ["last"]
    about = {(event.item, event.subject, event.path) for event in site.seen(Kind.JOB_DONE)}
    assert about == {(delivered.item, delivered.subject, delivered.path)}


async def test_an_inactive_task_and_one_that_does_not_match_are_passed_by(site):
    async with site.running("""
        FLOW
        tasks = ["off", "other"]
        [[task]]
        name = "off"
        command = ["./fail"]
        active = false
        [[task]]
        name = "other"
        command = ["./fail"]
        match = 'grib'
    """):
        await site.deliver("a.txt")
        await site.sees(Kind.DELIVERED)
    assert site.notes == []


async def test_a_files_name_stays_text_and_cannot_pose_as_an_option(site):
    name = "{path} $(touch made); 'x' @level.txt"
    async with site.running("""
        FLOW
        tasks = ["one"]
        [[task]]
        name = "one"
        command = ["./note", "{name}"]
    """):
        await site.deliver(name, "-rf")
        await site.sees(Kind.DELIVERED)
        [dead] = await site.sees(Kind.DEAD)
    assert site.notes == [name]
    assert "would take for an option" in dead.detail
    assert not (site.directory / "made").exists()


@pytest.mark.parametrize("shell", ['"sh", "-c"', '"env", "/bin/bash", "-o", "pipefail", "-ec", "--"'])
async def test_a_files_name_cannot_add_to_a_shells_line(site, shell):
    names = ["$(touch made)", "a;touch made", "a b", "-n"]
    async with site.running(f"""
        FLOW
        tasks = ["careful", "careless"]
        [[task]]
        name = "careful"
        command = [{shell}, 'test -f "$1"', "sh", "{{path}}"]
        [[task]]
        name = "careless"
        command = [{shell}, "./note {{name}}"]
    """):
        await site.deliver("plain.txt", *names)
        await site.sees(Kind.DELIVERED)
        dead = await site.sees(Kind.DEAD, len(names))
    assert all("{name} is" in each.detail for each in dead)
    assert site.notes == ["plain.txt"]
    assert not (site.directory / "made").exists()


@pytest.mark.parametrize(
    ("words", "guarded"),
    [
        ('"./python3.11", "-u", "-c"', True),
        ('"./perl", "-MPOSIX", "-ne"', True),
        ('"./psql", "-d", "weather", "-c"', True),
        ('"./python3.11", "crop.py", "-c"', False),
        ('"./perl", "-e", "print @ARGV"', False),
    ],
)
async def test_a_files_name_cannot_add_to_a_one_liner_or_a_query(site, words, guarded):
    for program in ("python3.11", "perl", "psql"):
        site.program(program, "true")
    async with site.running(f"""
        FLOW
        tasks = ["one"]
        [[task]]
        name = "one"
        command = [{words}, "load({{name}})"]
    """):
        await site.deliver("plain.txt", "a);drop(all")
        await site.sees(Kind.DELIVERED, 1 if guarded else 2)
        if guarded:
            [dead] = await site.sees(Kind.DEAD)
            assert "could be taken for code" in dead.detail


async def test_a_files_name_cannot_end_the_quotes_around_it_whatever_the_program(site):
    async with site.running("""
        FLOW
        tasks = ["careful", "careless"]
        [[task]]
        name = "careful"
        command = ["awk", 'BEGIN {{ print ARGV[1] > "names" }}', "{name}"]
        [[task]]
        name = "careless"
        command = ["awk", 'BEGIN {{ print "{name}" }}']
    """):
        await site.deliver("plain.txt", 'a"; system("touch made"); print "')
        await site.sees(Kind.DELIVERED)
        [dead] = await site.sees(Kind.DEAD)
    assert "careless" in dead.step and "could be taken for code" in dead.detail
    assert not (site.directory / "made").exists()


async def test_a_files_name_cannot_add_to_the_line_that_ssh_gives_to_a_shell(site):
    site.program("ssh", 'shift; exec sh -c "$*"')  # as the real one does, on the other host
    async with site.running("""
        FLOW
        tasks = ["one"]
        [[task]]
        name = "one"
        command = ["./ssh", "host", "./note", "{name}"]
    """):
        await site.deliver("plain.txt", "a;touch made")
        await site.sees(Kind.DELIVERED)
        await site.sees(Kind.DEAD)
    assert site.notes == ["plain.txt"]


async def test_a_task_that_keeps_failing_leaves_its_item_dead_until_it_is_retried(site):
    site.write("trouble")
    async with site.running("""
        FLOW
        tasks = ["good", "bad"]
        [[task]]
        name = "good"
        command = ["./note", "good"]
        [[task]]
        name = "bad"
        command = ["./unless", "trouble"]
        attempts = 2
    """):
        await site.deliver("a.txt")
        await site.sees(Kind.DEAD)
        [listed] = await site.run_command(list_items, selection=Selection(), limit=10)
        assert (listed.state, listed.step, listed.error) == ("dead", "task bad", "exit code 1")
        (site.directory / "trouble").unlink()
        await site.run_command(revive_items, selection=Selection())
        await site.sees(Kind.DELIVERED)
    assert site.notes == ["good", "trouble", "trouble", "trouble"]


@pytest.mark.parametrize(
    ("lines", "outcome", "error"),
    [
        ('command = ["./fail"]', "failure", "exit code 7"),
        ('command = ["./fail"]\nok_exit_codes = [1, 7]', "success", ""),
        ('command = ["true"]\nok_exit_codes = [1]', "success", ""),
        ('command = ["sh", "-c", "kill -9 $$"]', "crash", "ended by signal 9"),
        ('command = ["./absent"]', "crash", "No such file or directory: ./absent"),
    ],
)
async def test_only_exit_0_is_success_unless_more_is_said(site, lines, outcome, error):
    async with site.running(f'[[task]]\nname = "one"\nattempts = 1\n{lines}'):
        await start(site, "one")
        [job] = await site.run_command(latest_jobs, task="one", limit=5)
    assert job.outcome == outcome
    assert error in job.error
    assert job.last_line == ("it broke" if outcome == "failure" else "")


async def test_the_end_of_a_long_output_is_kept(site):
    site.program("chatty", "seq 200000; echo last > /dev/stderr")
    async with site.running('[[task]]\nname = "one"\ncommand = ["./chatty"]'):
        await start(site, "one")
        [job] = await site.run_command(latest_jobs, task="one", limit=5)
    assert job.output.endswith("200000\nlast\n")
    assert len(job.output) <= 16 * 1024


async def test_the_time_limit_ends_the_whole_process_group(site, monkeypatch):
    monkeypatch.setattr("pump.workflow.launcher.KILL_TIMEOUT", 0.2)
    site.program("stubborn", "trap '' TERM; sleep 600 & echo $! $$ > notes; wait")
    async with site.running('[[task]]\nname = "one"\ncommand = ["./stubborn"]\ntimeout = "1s"\nattempts = 1'):
        await start(site, "one")
    assert "time limit of 1s" in site.seen(Kind.JOB_DEAD)[0].detail
    await eventually_async(lambda: not any(map(is_alive, site.notes[0].split())))


async def test_no_more_jobs_run_than_the_concurrency_allows(site):
    async with site.running("""
        [[task]]
        name = "one"
        command = ["./gate", "all", "{each}"]
        for_each = "1..5"
        concurrency = 2
    """) as pump:
        await site.run_command(start_task, name="one", key={}, files=[], alone=False, again=False)
        await eventually_async(lambda: len(site.notes) == 2)
        counts = await JobAdmin(runtime_of(pump).context.journal.database).counts()
        assert counts == {"one": {"waiting": 3, "running": 2, "dead": 0}}
        states = sorted(job.state for job in await site.run_command(latest_jobs, task="one", limit=9))
        assert states == ["running"] * 2 + ["waiting"] * 3
        site.write("open-all")
        await site.sees(Kind.JOB_DONE, 5)


async def test_priority_orders_the_queue(site):
    tasks = [("low", '"MIN"'), ("usual", '"norm"'), ("high", "5")]
    text = 'max_jobs = 1\n[[task]]\nname = "first"\ncommand = ["true"]\n' + "".join(
        f'[[task]]\nname = "{name}"\npriority = {priority}\ncommand = ["./note", "{{task}}"]\n'
        'after = "first:success"\n'
        for name, priority in tasks
    )
    async with site.running(text):
        await start(site, "first")
    assert site.notes == ["high", "usual", "low"]


async def test_a_dead_job_without_an_item_is_in_the_dead_list(site):
    site.write("trouble")
    async with site.running("""
        [[task]]
        name = "one"
        command = ["./unless", "trouble", "{each}"]
        for_each = ["a", "b"]
        attempts = 1
    """):
        await start(site, "one")
        await start(site, "one")  # the same work again takes the place of the dead
        first, second = await site.run_command(
            list_items, selection=Selection(state="dead", text="one"), limit=9
        )
        assert (first.step, first.url) == ("task one", "date=20250131 each=a")
        assert await site.run_command(drop_items, selection=Selection(ids=(second.id,))) == 1
        (site.directory / "trouble").unlink()
        assert await site.run_command(revive_items, selection=Selection()) == 1
        await site.sees(Kind.JOB_DONE)
        assert await site.run_command(list_items, selection=Selection(), limit=9) == []
    assert site.notes[4:] == ["trouble a"]


async def test_a_job_whose_claim_is_taken_away_is_ended_and_run_again(site):
    async with site.running('[[task]]\nname = "one"\ncommand = ["./gate", "a"]\nattempts = 1') as pump:
        await site.run_command(start_task, name="one", key={}, files=[], alone=False, again=False)
        await eventually_async(lambda: site.notes)
        await runtime_of(pump).context.journal.database.run(
            lambda t: t.execute("UPDATE jobs SET owner = NULL")
        )
        await eventually_async(lambda: len(site.notes) == 2)
        site.write("open-a")
        await site.idle()
    assert site.notes == ["start a", "start a", "end a"]


async def test_a_reload_lets_a_running_job_go_on_and_decides_what_follows_it(site):
    one = '[[task]]\nname = "one"\ncommand = ["./gate", "a"]\n'
    two = '[[task]]\nname = "two"\ncommand = ["./note", "new"]\nafter = "one:success"'
    async with site.running(one) as pump:
        await site.run_command(
            start_task, name="one", key={"date": "20250131"}, files=[], alone=False, again=False
        )
        await eventually_async(lambda: site.notes)
        runtime_of(pump).workflow.reconfigure(site.configure(one + two))
        site.write("open-a")
        await site.idle()
    assert site.notes == ["start a", "end a", "new"]


async def test_a_task_runs_on_a_watched_file_where_it_is(site):
    site.write("inbox/a.txt")
    async with site.running("""
        [[flow]]
        name = "feed"
        download = false
        source = { watch = "inbox", settle = "10ms" }
        tasks = ["one"]
        [[task]]
        name = "one"
        script = ["./note"]
        aoi = "alps"
        processor = "modis"
    """):
        await site.sees(Kind.DELIVERED)
    assert site.notes == ["inbox alps modis inbox/a.txt"]


async def test_a_stop_does_not_count_as_an_attempt(site, monkeypatch):
    monkeypatch.setattr("pump.workflow.runner.STOP_TIMEOUT", 0.01)
    async with site.running("""
        FLOW
        tasks = ["one"]
        [[task]]
        name = "one"
        command = ["./gate", "a"]
        attempts = 1
    """):
        await site.deliver("a.txt")
        await eventually_async(lambda: site.notes)
    site.write("open-a")
    async with site.running():
        await site.sees(Kind.DELIVERED)
    assert site.notes == ["start a", "start a", "end a"]


def test_after_kill_9_a_job_is_run_again_alone_and_those_that_were_done_are_not(site):
    site.program("slow", 'mv "$1" "$1.renamed"; echo $$ >> notes; while [ ! -e open ]; do sleep 0.02; done')
    site.write("origin/a.txt", "x")
    with site.process("""
        FLOW
        tasks = ["first", "slow", "last"]
        source = { watch = "origin", settle = "10ms" }
        [[task]]
        name = "first"
        command = ["./note", "first"]
        [[task]]
        name = "slow"
        command = ["./slow", "{path}"]
        attempts = 1
        [[task]]
        name = "last"
        command = ["./note", "{path}"]
    """) as pump:
        pump.eventually(lambda: len(site.notes) == 2)
        pump.kill()
        eventually(lambda: not is_alive(site.notes[1]))
        site.write("open")
        pump.start()
        pump.eventually(lambda: len(site.notes) == 4)
    assert (site.notes[0], site.notes[3]) == ("first", "data/a.txt.renamed")


async def test_a_job_waits_for_a_process_that_has_outlived_a_crash(site):
    site.configure('[[task]]\nname = "one"\ncommand = ["./note", "job"]')
    await site.run_command(start_task, name="one", key={}, files=[], alone=False, again=False)
    [job] = await site.run_command(latest_jobs, task="one", limit=1)
    lock = site.write(f"settings.state/jobs/{job.id}.lock")
    orphan = await asyncio.create_subprocess_exec("flock", lock, "./gate", "a", cwd=site.directory)
    await eventually_async(lambda: site.notes)
    async with site.running():
        await site.sees(Kind.JOB_PROGRESS)
        site.write("open-a")
        await site.sees(Kind.JOB_DONE)
    await orphan.wait()
    assert site.notes == ["start a", "end a", "job"]


@pytest.mark.parametrize(
    ("lines", "path"),
    [
        ('plugin = "rename:FileRename"\noptions = { FilePrefix = "X" }', "obs/Xa.txt"),
        ('command = ["./change", "{path}", "{dir}/b.txt"]', "obs/b.txt"),
        ('command = ["./change", "{path}", "{base_path}/c.txt"]', "c.txt"),
        ('command = ["gzip", "{path}"]\nresult = "{path}.gz"', "obs/a.txt.gz"),
    ],
)
async def test_what_is_published_is_true_of_the_tasks_result(site, tmp_path, lines, path):
    site.program("change", 'echo more >> "$1"; mv "$1" "$2"')
    heard = []

    class Listener:
        async def after_accept(self, item):
            heard.append(item.announcement)

    text = f"""
        FLOW
        tasks = ["one"]
        publish = {{ url = "memory://{tmp_path.name}", exchange = "out", base_url = "https://example.org/" }}
        [[flow]]
        name = "listener"
        download = false
        source = {{ url = "memory://{tmp_path.name}", exchange = "out", topics = "#" }}
        [[task]]
        name = "one"
        {lines}
    """
    async with site.running(text, hooks=[Listener()]):
        await site.deliver("obs/a.txt")
        await eventually_async(lambda: len(heard) == 2)
    assert heard[1].rel_path == path
    assert heard[1].checksum.digest == hashlib.sha512((site.data / path).read_bytes()).digest()


async def test_a_scan_takes_each_file_once_unless_it_changes(site):
    site.write("data/old/a.txt")
    site.write("data/other.dat")
    site.write("data/.pump-1-2-3.txt")
    (site.data / os.fsdecode(b"\xff.txt")).touch()
    async with site.running("""
        FLOW
        tasks = ["one"]
        [[task]]
        name = "one"
        command = ["./note", "{local_path}"]
        match = 'txt$'
    """):
        await site.deliver("b.txt")
        await site.sees(Kind.DELIVERED)
        await start(site, "one")
        await start(site, "one")
        assert sorted(site.notes) == ["b.txt", "old/a.txt", "\ufffd.txt"]
        site.write("data/b.txt", "changed")
        await start(site, "one")
        assert site.notes[3:] == ["b.txt"]
        await start(site, "one", again=True)
        assert len(site.notes) == 7


async def test_a_des_script_gets_its_arguments_once_for_each_file(site):
    site.write(
        "check.pl", 'open(my $notes, ">>", "notes"); print $notes join("|", @ARGV), "\\n"; exit $ARGV[4];'
    )
    site.write("base/SAMPLE.1.AA.txt")
    site.write("base/SAMPLE.2.AA.txt")
    async with site.running("""
        vars = { mySleep = 0, myExitCode = 1, bands = ["b1", "b2"] }
        [[task]]
        name = "one"
        script = ["perl", "check.pl"]
        base_path = "base"
        aoi = "southtyrol"
        processor = "modis"
        parameters = ["@mySleep", "@myExitCode", "@bands", "@@home", "a@b.c"]
        match = 'SAMPLE.*.AA.txt'
        ok_exit_codes = [1]
    """):
        await start(site, "one")
    assert sorted(site.notes) == [
        f"base|southtyrol|modis|0|1|b1|b2|@home|a@b.c|base/SAMPLE.{number}.AA.txt" for number in (1, 2)
    ]
    assert len(site.seen(Kind.JOB_DONE)) == 2


PLUGIN = """
    class Plugin:
        def process(self, base_path, aoi, processor, task, options, args, files):
            print(base_path, aoi, processor, task, options, args, files, file=open("notes", "a"))
            return eval(options["code"])
"""


async def test_a_plugin_from_an_entry_point_gets_what_des_gives(site):
    site.write("plugins/mine.py", PLUGIN)
    site.write("plugins/mine-1.dist-info/METADATA", "Name: mine\nVersion: 1\n")
    site.write("plugins/mine-1.dist-info/entry_points.txt", "[pump.plugins]\nshort = mine:Plugin\n")
    site.write("base/a.txt")
    site.write("base/b.txt")
    async with site.running("""
        vars = { level = 3 }
        [[task]]
        name = "one"
        plugin = "short"
        base_path = "base"
        aoi = "alps"
        processor = "modis"
        parameters = ["@level"]
        options = { code = "0", Level = "@level" }
        match = 'txt$'
    """):
        await start(site, "one")
    assert site.notes == [
        "base alps modis one {'code': '0', 'Level': 3} ['short', '3'] ['base/a.txt', 'base/b.txt']"
    ]


async def test_a_plugins_exception_or_odd_code_is_never_success(site):
    site.write("plugins/mine.py", PLUGIN)
    codes = {"1": "success", "256": "failure", "None": "crash", "1/0": "crash"}
    text = "".join(
        f'[[task]]\nname = "t{number}"\nplugin = "mine:Plugin"\noptions = {{ code = "{code}" }}\n'
        "attempts = 1\nok_exit_codes = 1\n"
        for number, code in enumerate(codes)
    )
    async with site.running(text):
        for number in range(len(codes)):
            await start(site, f"t{number}")
        jobs = await site.run_command(latest_jobs, task=None, limit=9)
    assert [job.outcome for job in reversed(jobs)] == list(codes.values())
    assert "ZeroDivisionError" in jobs[0].last_line


async def test_the_built_in_rename_does_not_take_its_own_results(site):
    site.write("base/SAMPLE.1.txt")
    site.write("base/SAMPLE.2.txt")
    async with site.running("""
        [[task]]
        name = "one"
        plugin = "rename"
        base_path = "base"
        match = 'SAMPLE'
        options = { FilePrefix = "RENAME", Pattern = 'txt$', Replacement = "dat" }
    """):
        await start(site, "one")
        await start(site, "one")
    assert sorted(os.listdir(site.directory / "base")) == ["RENAMESAMPLE.1.dat", "RENAMESAMPLE.2.dat"]


async def test_the_clean_up_deletes_files_as_they_grow_old_but_never_pumps_own(site):
    young, old, own = site.write("a/young.log"), site.write("b/old.log"), site.write("settings.state/x.log")
    for file in (old, own):
        os.utime(file, (0, 0))
    async with site.running("""
        [[task]]
        name = "one"
        plugin = "cleanup"
        base_path = "."
        match = 'log$'
        options = { MaxAge = "1d" }
    """):
        await start(site, "one")
        assert (young.exists(), old.parent.exists(), own.exists()) == (True, False, True)
        os.utime(young, (0, 0))
        await start(site, "one")
    assert not young.exists()


async def test_finished_work_is_forgotten_but_dead_jobs_and_the_stamps_of_present_files_are_not(site):
    async with site.running("""
        FLOW
        tasks = ["one"]
        [[task]]
        name = "one"
        command = ["true"]
        [[set]]
        name = "pair"
        match = '(?P<day>\\d)(?P<part>\\w)'
        key = "day"
        members = { part = ["a", "b"] }
        [[task]]
        name = "two"
        command = ["./fail"]
        after = "pair:complete"
        attempts = 1
    """) as pump:
        await site.deliver("1a", "1b")
        await site.sees(Kind.DELIVERED, 2)
        await site.idle()
        (site.data / "1a").unlink()
        chain = runtime_of(pump).workflow.chain
        await prune(chain, time.time() + 8 * 86_400)
        tables = ("jobs", "stamps", "sets", "members", "outcomes")
        left = await chain.commit(lambda t: [len(t.execute(f"SELECT 1 FROM {table}")) for table in tables])
    assert left == [1, 1, 0, 0, 0]


def test_a_task_is_run_by_hand_with_or_without_a_pump_and_what_follows_it(site):
    pump = site.process("""
        [[task]]
        name = "one"
        command = ["echo", "made", "{date}"]
        [[task]]
        name = "two"
        command = ["./unless", "{date}"]
        after = "one:success"
        attempts = 1
    """)
    assert "made 20250101" in site.command("task run", "one", "date=20250101").stdout
    assert site.command("task run", "one", "--alone").returncode == 0
    assert "needs date=..." in site.command("task run", "two").stderr
    site.write("20250102")
    with pump:
        pump.eventually((site.directory / "settings.state/control.sock").exists)
        failed = site.command("task run", "one", "date=20250102")
        pump.wait_for_log("job dead")
    assert (failed.returncode, site.notes) == (1, ["20250101", "20250102"])
    assert [job["step"] for job in site.json("retry list")] == ["task two"]

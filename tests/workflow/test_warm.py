"""Jobs that start from a warm process must not be able to tell."""

import os
import signal
import sys

import pytest

from pump import Kind
from pump.service.commands.workflow import start_task
from tests.support.waiting import eventually_async
from tests.workflow.support import is_alive, start, task
from tests.workflow.test_nowcast import launch, write_system

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere each job is a new interpreter")

# Each module notes the process that has imported it.
MARK = "import os\nPID = os.getpid()\nuses = []\n"
PLUGIN = """
    import os, time
    {first}
    import library, own

    class Look:
        def process(self, *arguments):
            library.uses.append(1)
            with open("notes", "a") as notes:
                mine = [module.PID == os.getpid() for module in (library, own)]
                said = [vars(module).get("said", "-") for module in (library, own)]
                print(*mine, len(library.uses), *said, file=notes)
            if os.path.exists("hang"):
                os.rename("hang", f"pids {{os.getpid()}} {{os.getppid()}}")
                time.sleep(60)
            return 0
"""
COLD, WARM = "True True 1 - -", "False True 1 - -"


def prepare(site, library="", first=""):
    site.write("site-packages/library.py", MARK + library)
    site.write("plugins/own.py", MARK)
    site.write("plugins/look.py", PLUGIN.format(first=first))
    path = os.pathsep.join([str(site.directory / "site-packages"), *sys.path])
    env = f'env = {{ PYTHONPATH = "{path}", PYTHONDONTWRITEBYTECODE = "1" }}'
    return task("a", 'plugin = "look:Look"', env, "attempts = 1")


async def run(site, times):
    for _ in range(times):
        await start(site, "a")


async def test_a_library_is_imported_once_and_the_users_modules_each_time(site):
    async with site.running(prepare(site)):
        await run(site, 3)
        site.write("plugins/own.py", MARK + "said = 'edited'")
        await run(site, 2)
    assert site.notes == [COLD, WARM, WARM, "True True 1 - edited", "False True 1 - edited"]


async def test_a_library_that_is_installed_anew_is_seen_by_the_next_job(site):
    async with site.running(prepare(site)):
        await run(site, 2)
        site.write("new.py", MARK + "said = 'upgraded'").rename(site.directory / "site-packages/library.py")
        await run(site, 3)
    assert [note.split()[3] for note in site.notes] == ["-", "-", "upgraded", "upgraded", "upgraded"]
    assert site.notes[-1].startswith("False")


@pytest.mark.parametrize(
    ("library", "first"),
    [
        ("import threading, time; threading.Thread(target=time.sleep, args=[99], daemon=True).start()", ""),
        ("file = open(__file__)", ""),
        ("import own", ""),
        ("", "os.environ['THREADS'] = '1'"),
        ("", "import sys; sys.path.insert(0, 'elsewhere')"),
    ],
    ids=["thread", "open file", "the user's module", "environment", "module path"],
)
async def test_what_a_fork_would_change_is_imported_by_each_job(site, library, first):
    async with site.running(prepare(site, library, first)):
        await run(site, 2)
    assert site.notes == [COLD] * 2


async def test_a_python_that_was_built_for_an_old_c_library_will_do(site):
    """As conda's are."""
    site.write("site-packages/sitecustomize.py", "import os\nvars(os).pop('memfd_create', None)")
    async with site.running(prepare(site)):
        await run(site, 2)
    assert site.notes == [COLD, WARM]


async def hang(site):
    site.write("hang")
    await site.run_command(start_task, name="a", key={"date": "20250131"}, files=[], alone=False, again=False)
    await eventually_async(lambda: list(site.directory.glob("pids *")))
    return map(int, next(site.directory.glob("pids *")).name.split()[1:])


async def test_the_loss_of_the_warm_process_costs_only_its_running_jobs(site):
    async with site.running(prepare(site)):
        await run(site, 1)
        job, server = await hang(site)
        os.kill(server, signal.SIGKILL)
        await site.sees(Kind.JOB_DEAD)
        await eventually_async(lambda: not is_alive(job) and not os.path.exists(f"/proc/{server}"))
        await run(site, 1)
    assert len(site.seen(Kind.JOB_DONE)) == 2


async def test_a_kill_of_pump_ends_the_warm_process_and_its_jobs(site):
    process = site.process(prepare(site))
    with process:
        job, server = await hang(site)
        process.kill()
        await eventually_async(lambda: not (is_alive(job) or is_alive(server)))


async def test_a_fork_ends_as_an_interpreter_does(site):
    site.write(
        "plugins/untidy.py",
        """
        import atexit, os, threading, time

        def note(text):
            with open("notes", "a") as notes:
                print(text, file=notes)

        class Untidy:
            def process(self, *arguments):
                global unclosed
                if os.path.exists("leave"):
                    unclosed = open("notes", "a")
                    unclosed.write("unclosed\\n")
                atexit.register(note, "handler")
                threading.Thread(target=lambda: (time.sleep(0.05), note("thread"))).start()
                return 0
        """,
    )
    async with site.running(task("a", 'plugin = "untidy:Untidy"')):
        await run(site, 2)
        site.write("leave")
        await run(site, 1)
    assert site.notes == [*["thread", "handler"] * 3, "unclosed"]


async def test_a_systems_worker_that_is_not_detached_starts_warm(site):
    settings = write_system(site) + task("plots", "detach = false", 'env = { PYTHONPATH = "site-packages" }')
    site.write("site-packages/library.py", MARK)
    file = site.directory / "plugins/bay/workers/plots.py"
    file.write_text(
        "import library\n" + file.read_text().replace("{args.word}", "{library.PID == os.getpid()}")
    )
    async with site.running(settings):
        for _ in range(2):
            await launch(site, "plots")
    assert site.notes == ["plots True", "plots False"]

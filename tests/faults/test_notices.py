"""A notice is never lost between its cause and the outbox."""

# ruff: noqa: F811

import asyncio
import signal
import sys

import pytest

from tests.notify.test_notices import hook  # noqa: F401
from tests.support.waiting import eventually_async
from tests.workflow.conftest import site  # noqa: F401

# An event is emitted right after its cause is committed, and this listener comes before pump's own.
KILLED_AT_THE_EVENT = """
import asyncio, os, signal, sys
from pump import Pump, Settings

async def main(file, kind, url):
    pump = Pump(Settings.load(file))
    with pump.events.listening(lambda event: event.kind == kind and os.kill(os.getpid(), signal.SIGKILL)):
        async with pump:
            await pump.announce(url)
            await asyncio.sleep(60)

asyncio.run(main(*sys.argv[1:]))
"""
SET = """
[[set]]
name = "pair"
match = '(?P<day>\\d)(?P<part>a|b)$'
key = "day"
"""
CAUSES = {
    "job_done": 'tasks = ["one"]\n[[task]]\nname = "one"\ncommand = ["true"]\nnotify = "success"',
    # Without an item, whose return would run the job again.
    "job_dead": SET + 'members = { part = ["a"] }\n'
    '[[task]]\nname = "one"\ncommand = ["false"]\nattempts = 1\nafter = "pair:complete"',
    "set_expired": SET + 'members = { part = ["a", "b"] }\ndeadline = "10ms"',
    "set_complete": SET + 'members = { part = ["a"] }\nnotify = "success"',
    "dead": 'give_up = "1ms"',
}


@pytest.mark.parametrize("kind", CAUSES)
async def test_a_kill_right_after_the_cause_loses_no_notice(site, hook, kind):
    site.configure(f'notices = {{ webhook = "{hook.url}" }}\nFLOW\n{CAUSES[kind]}')
    site.write("origin/other" if kind == "dead" else "origin/1a")
    arguments = (site.file, kind, (site.origin / "1a").as_uri())
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", KILLED_AT_THE_EVENT, *arguments)
    assert await process.wait() == -signal.SIGKILL
    async with site.running():
        await eventually_async(lambda: hook.posts)
        await site.idle()
    [post] = hook.posts
    assert (post["kind"], "1a" in post["detail"]) == (("alarm", True) if kind == "dead" else (kind, False))

import psutil

from pump.service.commands.workflow import start_task


async def start(site, name, *, alone=False, again=False, **key):
    """Start a task in the running pump, and wait for all that comes of it."""
    await site.run_command(
        start_task, name=name, key=key or {"date": "20250131"}, files=[], alone=alone, again=again
    )
    await site.idle()


def is_alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def task(name, *lines):
    return "\n".join(["", "[[task]]", f'name = "{name}"', *lines, ""])

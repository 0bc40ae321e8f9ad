"""An operator can log in, see the cause and act while the state directory's disk is full."""

import os
import subprocess
import sys

from playwright.async_api import expect

from tests.faults.test_disks import disk, start  # noqa: F401
from tests.monitor.test_browser import page  # noqa: F401
from tests.servers.base import HOST, PROJECT, free_port


async def test_the_console_names_a_full_disk_and_still_acts(rig, disk, page):  # noqa: F811
    pump = start(rig, disk, "state", "data", top=f'monitor = "{HOST}:{free_port()}"')

    def command(name):
        words = [*map(str, disk.wrapper), sys.executable, "-m", "pump", name, pump.settings]
        environment = os.environ | {"PYTHONPATH": str(PROJECT)}
        return subprocess.run(words, env=environment, capture_output=True, text=True, check=True).stdout

    disk.fill()
    rig.offer(rig.write_many(40))
    pump.wait_for_log("journal failed")
    await page.goto(command("console").strip())
    await expect(page.locator("#attention")).to_contain_text("is full")
    await page.locator("#flows").get_by_role("link", name="main").click()
    await page.get_by_role("button", name="Pause").click()
    pump.wait_for_log("by the console: set paused")
    await page.get_by_role("button", name="Resume").click()
    pump.wait_for_log("paused=false")
    disk.free()
    await expect(page.locator("main")).to_contain_text("40 delivered")
    assert pump.stop() == 0
    assert command("audit").count("set paused") == 2

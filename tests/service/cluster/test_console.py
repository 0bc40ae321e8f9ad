"""The console of several instances on PostgreSQL, with a backlog on RabbitMQ, in Chromium."""

from playwright.async_api import expect

from tests.monitor.test_browser import page, words  # noqa: F401
from tests.service.cluster.test_instances import Monitor


async def test_a_group_is_paused_watched_and_resumed_from_the_page(rig, database, vhost, page):  # noqa: F811
    monitor = Monitor()
    top = f'journal = "{database.url}"\ninstances = 2\nmonitor = "{monitor.address}"\nstuck_after = "8s"'
    pump = rig.start(top=top, flow="batch = 5")
    pump.eventually(monitor.healthy)
    await page.goto(pump.command("console").stdout.strip())
    await expect(page.locator("#attention")).to_contain_text("2 pumps")
    await page.get_by_role("link", name="main").first.click()  # it may be named as needing attention too
    await page.get_by_role("button", name="Pause").click()
    await expect(page.locator("main .title .badge")).to_have_text("paused")
    rig.offer(rig.write_many(40))
    await expect(page.locator(".tiles")).to_contain_text(words("Backlog [1-9]"))
    await page.get_by_role("button", name="Resume").click()
    await expect(page.locator("main")).to_contain_text("40 delivered")
    await page.get_by_role("link", name="Audit").click()
    await expect(page.locator("main li")).to_have_text([words("paused=false.*console"), words("paused=true")])

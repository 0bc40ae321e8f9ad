"""The console in headless Chromium."""

import asyncio
import contextlib
import re

import aiohttp
import pytest
from aiohttp import web
from playwright.async_api import async_playwright, expect

from pump import Kind
from pump.journal.workflow import checklist
from pump.service.pump import runtime_of
from tests.monitor.support import FAILING_TASK, MONITOR, Fragile, token_for
from tests.monitor.test_health import serving
from tests.servers.base import program

RUN = {"name": "run", "match": r"(?P<date>\d{8})_(?P<hour>\d)", "key": "date", "members": {"hour": "1..3"}}
HURRY = "{ const set = setTimeout; window.setTimeout = (work, delay) => set(work, Math.min(delay, 100)); }"


@pytest.fixture
async def page():
    """A browser's tab. A script's error, or a breach of the content policy, fails the test."""
    try:
        chromium = program("chromium")
    except FileNotFoundError:
        chromium = program("chromium-browser")
    expect.set_options(timeout=60_000)
    async with async_playwright() as playwright:
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = await playwright.chromium.launch(executable_path=chromium, args=[only_loopback])
        page, errors = await browser.new_page(viewport={"width": 390, "height": 800}), []
        await page.add_init_script(HURRY)
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: "Policy" in message.text and errors.append(message.text))
        yield page
        await browser.close()
    assert errors == []


def words(pattern):
    """A pattern in which any white space will do for a space."""
    return re.compile(pattern.replace(" ", r"\s*"), re.DOTALL)


async def log_in(page, pump):
    await page.goto(f"{runtime_of(pump).monitor_url}#login={token_for(pump)}")
    await expect(page.locator("footer")).to_contain_text("Logged in as ada")
    assert "login" not in page.url


async def test_an_operator_sees_the_trouble_and_mends_it(world, page):
    hook, chain = Fragile(), FAILING_TASK | {"after": ["run:complete"]}
    async with world.pump(hook, top=MONITOR | {"set": RUN, "task": chain}) as pump:
        for name in ("20260101_1", "20260101_2 bad Montréal été.xml"):
            world.post(name)
        await world.until(Kind.DEAD)
        await page.goto(runtime_of(pump).monitor_url)
        await expect(page.locator("#attention")).to_contain_text("1 dead item")
        assert await page.locator("[data-action]").count() == 0
        await log_in(page, pump)

        await page.get_by_role("link", name="run date=20260101").click()
        await expect(page.locator("#lacking li")).to_have_text(
            [words("dead 2 .*it is broken"), words("missing 3")]
        )
        await page.get_by_label("Find a file").fill("MONTRÉAL")
        await page.keyboard.press("Enter")
        await expect(page.locator(".story .title")).to_contain_text(words("dead .*Montréal été.xml"))
        hook.mended = True
        await page.get_by_role("button", name="Retry").click()
        await expect(page.locator(".story .badge")).to_have_text("delivered")

        world.post("20260101_3")
        await world.until(Kind.JOB_DEAD)
        await page.get_by_role("link", name="Runs").click()
        await page.get_by_role("link", name="failed").click()
        await page.get_by_role("link", name="model").click()
        await expect(page.locator(".output")).to_contain_text("diverged")
        await page.get_by_role("button", name="Drop").click()
        await expect(page.locator("dialog")).to_contain_text("Drop 1 item?")
        await page.locator("#confirm").click()
        await expect(page.locator("main .badge")).to_have_text("dropped")
        await page.get_by_role("link", name="Audit").click()
        await expect(page.locator("main li")).to_have_text(
            [words("ada drop items"), words("ada revive items")]
        )
        await page.get_by_role("button", name="Log out").click()
        await expect(page.locator("footer")).to_contain_text("Read-only")


async def test_names_stay_text_and_no_page_shows_a_secret_or_is_wider_than_a_phone(world, page):
    name = "<img src=x onerror=alert(1)>\"'" + "x" * 100
    async with world.pump(Fragile(), top=MONITOR) as pump:
        world.post(name)
        world.post(f"bad{name}")
        await pump.announce("https://user:hush@elsewhere.example/far?key=hush")
        await world.until(Kind.DEAD)
        [delivered] = await world.until()
        report = {"file": name[:28], "password": "hush", "from": "sftp://u:hush@example.org/"}
        await runtime_of(pump).context.journal.database.run(lambda t: checklist.merge(t, "ocean", report))
        await log_in(page, pump)
        for path in ("flow?name=f", "queue", "?file=onerror", f"file?id={delivered.item}", "checklist"):
            await page.goto(runtime_of(pump).monitor_url + path)
            await expect(page.locator("footer")).to_contain_text("ada")
            await expect(page.locator("main")).to_contain_text(name[:28])
            assert await page.locator("img").count() == 0
            assert "hush" not in await page.content()
            assert await page.evaluate("document.documentElement.scrollWidth") <= 390


async def test_a_backfill_goes_through_its_days_in_order(world, page):
    async with world.pump(
        top=MONITOR | {"task": {"name": "model", "command": ["true"], "key": "date"}}
    ) as pump:
        await log_in(page, pump)
        await page.get_by_role("link", name="Backfill").click()
        await page.get_by_label("From").fill("2020-01-01")
        await page.get_by_label("Until").fill("2020-01-03")
        await page.get_by_role("button", name="Backfill").click()
        await expect(page.locator("dialog")).to_contain_text("3 runs of model")
        await page.locator("#confirm").click()
        await expect(page.locator("main .badge")).to_have_text("done")
    assert [event.subject for event in world.of_kind(Kind.JOB_DONE)] == [
        f"date=2020010{n}" for n in (1, 2, 3)
    ]


async def test_a_transfer_shows_its_progress(world, page):
    more = asyncio.Event()

    async def slow(request):
        response = web.StreamResponse(headers={"Content-Length": "4000000"})
        await response.prepare(request)
        await response.write(bytes(2_000_000))
        await more.wait()
        await response.write(bytes(2_000_000))
        return response

    async with serving(slow) as url, world.pump(top=MONITOR, origins=()) as pump:
        await pump.announce(f"{url}large")
        await page.goto(f"{runtime_of(pump).monitor_url}queue")
        await expect(page.locator("#running")).to_contain_text("2 MB of 4 MB")
        more.set()
        await expect(page.locator("main")).to_contain_text("No item is waiting")


async def test_behind_a_proxy_and_with_pump_stopped_it_says_what_is_so(world, page):
    headers = {}

    async def proxy(request):
        with contextlib.suppress(aiohttp.ClientError):
            url = target + request.path_qs.removeprefix("/pump/")
            async with aiohttp.request("GET", url, headers=headers) as answer:
                return web.Response(status=answer.status, body=await answer.read(), headers=answer.headers)
        return web.Response(status=502, text="<html><h1>Bad Gateway</h1></html>", content_type="text/html")

    async with serving(proxy) as url:
        async with world.pump(top=MONITOR) as pump:
            target = runtime_of(pump).monitor_url
            await page.goto(f"{url}pump/")
            await expect(page.locator("#attention")).to_contain_text("All is well")
            headers["Host"] = "proxy.example"
            await expect(page.locator("#lost")).to_contain_text("set console_url")
        await expect(page.locator("#lost")).to_contain_text("status 502. pump may be stopped.")
    await expect(page.locator("#lost")).to_contain_text("pump cannot be reached")

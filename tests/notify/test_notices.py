import email
import email.policy
import ssl

import pytest
from aiohttp import web
from aiosmtpd.controller import Controller

from pump import Event, Kind
from tests.servers.base import HOST, free_port
from tests.servers.tls import Certificates
from tests.support.waiting import eventually_async
from tests.workflow.support import start


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr("pump.retry.FIRST_DELAY", 0.01)


class Mailbox:
    def __init__(self):
        self.port = free_port()
        self.messages = []

    async def handle_DATA(self, server, session, envelope):
        self.messages.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"


@pytest.fixture
def mailbox():
    box = Mailbox()
    server = Controller(box, hostname=HOST, port=box.port, ready_timeout=60)
    server.start()
    yield box
    server.stop()


class Hook:
    def __init__(self):
        self.port = free_port()
        self.url = f"http://{HOST}:{self.port}/secret-path"
        self.status = 200
        self.posts = []

    async def handle(self, request):
        if self.status == 200:
            self.posts.append(await request.json())
        return web.Response(status=self.status)


@pytest.fixture
async def hook():
    receiver = Hook()
    runner = web.ServerRunner(web.Server(receiver.handle, access_log=None))
    await runner.setup()
    await web.TCPSite(runner, HOST, receiver.port).start()
    yield receiver
    await runner.cleanup()


async def test_an_incident_gets_one_mail_however_often_it_is_retried(site, mailbox, monkeypatch):
    monkeypatch.setattr("pump.retry.FIRST_DELAY", 0.0)
    trouble = site.write("trouble")
    async with site.running(f"""
        notices = {{ smtp = "smtp://{HOST}:{mailbox.port}", email = "ops@example.org" }}
        [[task]]
        name = "one"
        command = ["./unless", "trouble"]
    """):
        for count in (1, 2):
            await start(site, "one")
            await site.sees(Kind.JOB_DEAD, count)
        await site.idle()
        [message] = mailbox.messages
        assert (message["To"], message["Subject"]) == (
            "ops@example.org",
            "[pump] one job dead: date=20250131",
        )
        assert "exit code 1" in message.get_content()
        trouble.unlink()
        await start(site, "one")
        trouble.touch()
        await start(site, "one")
        await eventually_async(lambda: len(mailbox.messages) == 2)


@pytest.mark.parametrize(
    ("notify", "kinds"),
    [("error", ["job_dead"]), ("success", ["job_done"]), ("Always", ["job_dead", "job_done"]), ("never", [])],
)
async def test_a_task_says_which_endings_get_a_notice(site, hook, notify, kinds):
    async with site.running(f"""
        [[task]]
        name = "one"
        command = ["{{each}}"]
        for_each = ["true", "false"]
        attempts = 1
        notify = "{notify}"
        webhook = "{hook.url}"
    """):
        await start(site, "one")
    assert sorted(post["kind"] for post in hook.posts) == kinds


async def test_alarms_and_expired_sets_get_notices_in_which_a_feeds_text_stays_text(site, hook, mailbox):
    async with site.running(f"""
        notices = {{ smtp = "smtp://{HOST}:{mailbox.port}", email = "a@example.org", webhook = "{hook.url}" }}
        FLOW
        [[set]]
        name = "pair"
        match = '(?P<day>.+)_(?P<part>a|b)'
        key = "day"
        members = {{ part = ["a", "b"] }}
        deadline = "10ms"
    """) as pump:
        await site.deliver("<!channel>_a")
        for _ in range(2):
            pump.events.emit(Event(Kind.ALARM, "feed", "x\r\nBcc: b@example.org", "nothing came"))
        pump.events.emit(Event(Kind.QUEUE_LOST, "feed", "broker", "it was gone"))
        await site.sees(Kind.SET_EXPIRED)
        await site.idle()
    posts = {post["kind"]: post for post in hook.posts}
    assert (sorted(posts), len(hook.posts), len(mailbox.messages)) == (
        ["alarm", "queue_lost", "set_expired"],
        3,
        3,
    )
    assert (
        posts["set_expired"]["text"]
        == "pair set expired: day=&lt;!channel&gt;\n1 of 2 members are missing: b"
    )
    assert not any(message["Bcc"] for message in mailbox.messages)


async def test_an_item_that_a_task_has_failed_gets_no_second_notice_from_the_dead_list(site, hook):
    async with site.running(f"""
        notices = {{ webhook = "{hook.url}" }}
        FLOW
        tasks = ["one"]
        [[task]]
        name = "one"
        command = ["false"]
        attempts = 1
    """):
        await site.deliver("a.txt")
        await site.sees(Kind.ALARM)
        await site.idle()
    assert [post["kind"] for post in hook.posts] == ["job_dead"]


async def test_mail_goes_only_to_a_server_whose_certificate_is_trusted(site, stack, monkeypatch, caplog):
    box, tls = Mailbox(), Certificates(site.directory)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tls.certificate, tls.key)
    server = Controller(box, hostname=HOST, port=box.port, ssl_context=context, ready_timeout=60)
    server.start()
    stack.callback(server.stop)
    async with site.running(
        f'notices = {{ smtp = "smtps://{HOST}:{box.port}", email = "a@example.org" }}\nFLOW'
    ) as pump:
        pump.events.emit(Event(Kind.ALARM, "feed", "quiet", "nothing came"))
        await eventually_async(lambda: "CERTIFICATE_VERIFY_FAILED" in caplog.text)
        assert box.messages == []
        monkeypatch.setenv("SSL_CERT_FILE", str(tls.ca))
        await eventually_async(lambda: box.messages)


async def test_a_mail_servers_remote_gives_its_private_ca(site, stack):
    box, tls = Mailbox(), Certificates(site.directory)
    secure = {"tls_context": tls.server_context(), "require_starttls": True}
    server = Controller(box, hostname=HOST, port=box.port, ready_timeout=60, **secure)
    server.start()
    stack.callback(server.stop)
    url = f"smtp://{HOST}:{box.port}"
    text = f'notices = {{ smtp = "{url}", email = "a@example.org" }}\n'
    text += f'remote = {{ url = "{url}", ca = "{tls.ca}" }}'
    async with site.running(f"{text}\nFLOW") as pump:
        pump.events.emit(Event(Kind.ALARM, "feed", "quiet", "nothing came"))
        await eventually_async(lambda: box.messages)


async def test_a_notice_outlasts_an_outage_and_a_restart_and_holds_up_no_file(site, hook, caplog):
    hook.status = 503
    async with site.running(f'notices = {{ webhook = "{hook.url}" }}\nFLOW') as pump:
        pump.events.emit(Event(Kind.ALARM, "feed", "quiet", "nothing came"))
        await site.deliver("a.txt")
        await site.sees(Kind.DELIVERED)
        await eventually_async(lambda: "it answered 503" in caplog.text)
    hook.status = 200
    async with site.running():
        await eventually_async(lambda: hook.posts)
    assert len(hook.posts) == 1
    assert "secret-path" not in caplog.text

"""A pump between a feed and a collector, with the checker watching.

rig.start()                          # default settings, the ledger hook, and republishing
rig.post("obs/a.txt", b"hello")      # write, expect and announce
rig.finish()                         # the promise holds, pump still works, and it stops cleanly
"""

import json
import subprocess

from click.testing import CliRunner

from pump.cli import main
from tests.support.checker import LEDGER, Checker
from tests.support.feed import Feed, v02, v03
from tests.support.process import PUMP, PumpProcess

QUEUE = "q_pump"
CAUGHT_UP = 10  # seconds from an origin's return
STOPPED = 10  # seconds from SIGTERM

SETTINGS = """
state = "{state}"
{top}

[[flow]]
name = "main"
directory = "{data}"
hooks = {hooks}
{flow}

[[flow.source]]
url = "{source}"
exchange = "xpublic"
queue = "{queue}"

[[flow.publish]]
url = "{output}"
exchange = "xs_pump"
base_url = "https://data.example.org/"
{rest}
"""


class Rig:
    """`broker` is one of `tests.faults.brokers`, and `origin` has a `directory` and a `url`."""

    def __init__(self, directory, broker, origin, stack):
        self.directory = directory
        self.broker = broker
        self.origin = origin
        self.data = directory / "data"
        self.write = Feed(origin.directory, origin.url).write
        self.write_many = Feed(origin.directory, origin.url).write_many
        self._stack = stack

    def prepare(self, *, before=(), after=(), wrapper=(), seen_at=None, empty=(), ledger=True, **settings):
        """`before` and `after` are hooks around the ledger. `seen_at` is where the test finds the files."""
        hooks = [f"tests.faults.hooks:{name}" for name in (*before, *after)]
        hooks.insert(len(before), "tests.support.checker:Ledger")
        defaults = {"state": "state", "data": "data", "top": "", "flow": "", "rest": "", "queue": QUEUE}
        defaults |= {"source": self.broker.url, "output": self.broker.url, "hooks": json.dumps(hooks)}
        self.data = seen_at or self.data
        self.checker = Checker(
            self.data, self.directory / LEDGER if ledger else None, self.broker.republished, empty=empty
        )
        self._stack.enter_context(self.checker)
        self._wrapper = wrapper
        self.pump = PumpProcess(self.directory, SETTINGS.format_map(defaults | settings), wrapper=wrapper)
        self._stack.callback(self.pump.close)
        return self.pump

    def start(self, **options):
        """Return once pump has its queue."""
        self.prepare(**options).start()
        self.pump.wait_for_log("main: connected")
        return self.pump

    def announce(self, files, base_url=None, format="v03", **fields):
        encode = {"v02": v02, "v03": v03}[format]
        self.broker.publish([encode(file, base_url or self.origin.url, **fields) for file in files])

    def offer(self, files, base_url=None, format="v03", **fields):
        """Announce files that must arrive."""
        self.checker.expect(files)
        self.announce(files, base_url, format, **fields)
        return files

    def post(self, rel_path, content, base_url=None, format="v03", **fields):
        return self.offer([self.write(rel_path, content)], base_url, format, **fields)[0]

    def arrived(self, files, timeout=60):
        self.pump.eventually(lambda: all(file.is_in(self.data) for file in files), timeout)

    def temporary_files(self):
        return self.checker.look()[1]

    def command(self, *words, check=True):
        command = [*map(str, self._wrapper), *PUMP, *words, self.pump.settings]
        return subprocess.run(
            command, env=self.pump.env, text=True, timeout=60, check=check, stdout=subprocess.PIPE
        ).stdout

    def unfinished(self):
        """The waiting and dead items."""
        words = ["retry", "list", "--json"]
        if self._wrapper:  # the state directory may be in its mount namespace
            return json.loads(self.command(*words))
        # Tests poll this, and a new process for each look would take most of their time.
        result = CliRunner().invoke(main, [*words, str(self.pump.settings)], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    def settle(self, timeout=60):
        self.checker.settle(self.pump.eventually, timeout)

    def finish(self, dead=0):
        """Return the dead list, which must be this long."""

        def nothing_waits():
            items = self.unfinished()
            assert [item["state"] for item in items] == ["dead"] * dead, items
            return [items]

        self.settle()
        self.checker.prove_alive(self, self.pump.eventually)
        [items] = self.pump.eventually(nothing_waits)
        assert self.pump.stop(STOPPED) == 0
        self.checker.check()
        assert "Traceback" not in self.pump.log, self.pump.log
        return items

import pytest

from pump import SettingsError
from pump.config.triggers import expand
from pump.service.checks.preflight import preflight

SET = """
[[set]]
name = "run"
match = '(?P<day>\\d+)_(?P<part>\\w)'
key = "day"
members = { part = ["a", "b"] }
"""


def task(name, *lines):
    kind = (
        ""
        if any(line.startswith(("command", "script", "plugin", "worker")) for line in lines)
        else 'command = ["x"]'
    )
    return "\n".join(("\n[[task]]", f'name = "{name}"', kind, *lines))


MISTAKES = {
    'there is no task "crap" (did you mean "crop"?)': 'FLOW\ntasks = ["crap"]' + task("crop"),
    'there is no task or set "b"': task("a", 'after = "b:success"'),
    '"b" has no outcome "complete"': task("a", 'after = "b:complete"') + task("b"),
    '"run" has no outcome "success"': "FLOW" + SET + task("a", 'after = "run:success"'),
    '"b" needs an outcome': task("a", 'after = "b"') + task("b"),
    "ends in only one way": task("a", 'after = ["b:failure", "b:crash"]') + task("b"),
    "has a cycle: a -> b -> a": task("a", 'after = "b:success"') + task("b", 'after = "a:success"'),
    '"run" (day) and "b" (date) share no key field': (
        "FLOW" + SET + task("a", 'after = ["run:complete", "b:success"]') + task("b")
    ),
    'no variable "levle" (did you mean "level"?)': (
        "vars = { level = 1 }" + task("a", 'script = ["x"]', 'parameters = ["@levle"]')
    ),
    'no variable "rivers"': task("a", 'for_each = "@rivers"'),
    "unknown field {hour}": 'FLOW\ntasks = ["a"]' + task("a", 'command = ["x", "{hour}"]'),
    "unknown field {path}": task("a", 'command = ["x", "{path}"]', 'schedule = "0 0 * * *"'),
    "must not choose the program": 'FLOW\ntasks = ["a"]' + task("a", 'command = ["{path}"]'),
    "there is no shell": task("a", 'command = "gzip {path}"'),
    "exactly one of": task("a", 'command = ["x"]', 'worker = "y"'),
    '"args" is for a worker': task("a", 'args = ["x"]'),
    "put the Java jar into plugins": task("a", 'plugin = "tasks.jar"'),
    "say which files may be deleted": task("a", 'plugin = "cleanup"'),
    "needs a base_path": task("a", "match = 'x'", 'schedule = "0 0 * * *"'),
    "not a cron schedule": task("a", 'schedule = "daily"'),
    "invalid timezone": task("a", 'timezone = "Mars/Olympus"'),
    '2 tasks or sets are named "run"': "FLOW" + SET + task("run"),
    'match has no group "dya" (did you mean "day"?)': "FLOW" + SET.replace('"day"', '"dya"'),
    'match has no group "hour"': "FLOW" + SET.replace("{ part", "{ hour"),
    'there is no flow "food"': "FLOW" + SET + 'flow = "food"',
    "unknown field {run}": "FLOW" + SET + 'fetch_missing = "https://example.org/{run}/{part}"',
    "lacks {part}": "FLOW" + SET + 'fetch_missing = "https://example.org/{day}"',
    "fields only after the host": "FLOW" + SET + 'fetch_missing = "https://{day}/{part}"',
    'cannot supply the key field "day"': "FLOW" + SET + 'schedule = "0 0 * * *"',
    "at most 100,000 values": "FLOW" + SET.replace('["a", "b"]', '"0..999999999"'),
    "not one e-mail address": 'notices = { email = "ops" }',
    'task "a": cannot import "absent"': task("a", 'worker = "absent"'),
    'cannot import "broken": ZeroDivisionError': task("a", 'plugin = "broken:Plugin"'),
    "class with a process method": task("a", 'plugin = "json:JSONEncoder"'),
    'there is no plugin "renam"': task("a", 'plugin = "renam"'),
    "there is nothing to run": "",
    "absent.yaml: No such file": 'config = "absent.yaml"' + task("a"),
}


@pytest.mark.parametrize("cause", MISTAKES)
def test_a_mistake_is_named_before_anything_runs(site, cause):
    site.write("plugins/broken.py", "1 / 0")
    with pytest.raises(SettingsError) as raised:
        preflight(site.configure(MISTAKES[cause]))
    assert cause in str(raised.value)
    assert not (site.directory / "settings.state").exists()


def test_ranges_keep_their_width_and_may_have_steps():
    assert expand(["000..002", "002..012/5", 7]) == ("000", "001", "002", "007", "012", "7")

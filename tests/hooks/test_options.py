"""Hooks that the settings give options to."""

import os
import sys
import textwrap
import uuid

import pytest

from pump import Kind, Settings, SettingsError
from pump.config.flow import Flow
from pump.hooks.checks import hook_mistakes
from pump.plugins import importable

MADE = []
HERE = __name__


class Loader:
    def __init__(self, dsn, *, tables=()):
        self.dsn, self.files, self.stopped = dsn, [], False
        if tables:
            tables.append("changed")
        MADE.append(self)

    def after_work(self, item):
        self.files.append(item.path)

    def on_stop(self):
        self.stopped = True


@pytest.fixture(autouse=True)
def made():
    MADE.clear()


def loader(dsn, **options):
    return {"use": f"{HERE}:Loader", "options": {"dsn": dsn} | options}


async def test_one_class_serves_with_two_sets_of_options_under_the_old_step_names(world):
    anything = object()
    world.post("a")
    await world.pump(hooks=[loader("one"), loader(anything)], max_messages=1).run()
    assert [(hook.dsn, hook.files) for hook in MADE] == [
        (dsn, [world.data / "a"]) for dsn in ("one", anything)
    ]
    assert [e.step for e in world.of_kind(Kind.STEP_DONE)] == ["after_work Loader", "after_work Loader 2"]


async def test_a_reload_replaces_only_the_hook_whose_options_changed(world):
    def hooks(dsn):
        return [loader("same", tables=["t"]), loader(dsn)]

    async with world.pump(hooks=hooks("old")) as pump:
        await pump.reload(world.pump(hooks=hooks("new")).settings)
        assert [(hook.dsn, hook.stopped) for hook in MADE] == [("same", False), ("old", True), ("new", False)]
        with pytest.raises(SettingsError, match='has no option "dns"'):
            await pump.reload(world.pump(hooks=loader("x", dns="x")).settings)
        world.post("a")
        await world.until()
    assert [len(hook.files) for hook in MADE] == [1, 0, 1]


async def test_each_process_makes_its_hook_with_the_options(world, tmp_path):
    source = """
        import os, pump
        class Heavy:
            def __init__(self, suffix):
                self.suffix = suffix
            @pump.in_processes(1)
            def after_work(self, item):
                item.path.with_suffix(self.suffix).write_text(str(os.getpid()))
    """
    (tmp_path / "heavy_with_options.py").write_text(textwrap.dedent(source))
    world.post("a")
    hook = {"use": "heavy_with_options:Heavy", "options": {"suffix": ".pid"}}
    await world.pump(hooks=hook, max_messages=1, top={"plugins": tmp_path}).run()
    assert int((world.data / "a.pid").read_text()) != os.getpid()


async def test_a_flow_that_does_not_download_names_the_path_and_writes_nothing(world):
    mask = {"accept": r"/(?P<kind>\w+)/a", "directory": f"{world.data}/{{kind}}", "strip": 1}
    world.post("x/obs/a.json")
    await world.pump(hooks=loader(""), download=False, mask=mask, max_messages=1).run()
    assert MADE[0].files == [world.data / "obs/obs/a.json"]
    assert not world.data.exists()


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("3", 'hooks 1: expected "module:Class", or a table'),
        ('{ options = { dsn = "secret" } }', "hooks 1: give either use"),
        ('{ use = "a:B", sr3 = "a.B" }', "hooks 1: give either use"),
        ('{ use = "a:B", option = {} }', 'unknown key "option" (did you mean "options"?)'),
        ('{ use = "a:B", options = "secret" }', "hooks 1, options: expected a table"),
    ],
)
def test_a_wrong_entry_is_named(tmp_path, entry, message):
    (tmp_path / "s.toml").write_text(f'[[flow]]\nname = "f"\ndirectory = "d"\nhooks = [{entry}]')
    with pytest.raises(SettingsError) as raised:
        Settings.load(tmp_path / "s.toml")
    assert message in str(raised.value)
    assert "secret" not in str(raised.value)


@pytest.fixture
def mistakes(tmp_path):
    def check(source, *entries):
        module = f"m{uuid.uuid4().hex}"
        (tmp_path / f"{module}.py").write_text("from pump import Hook\n" + source)
        hooks = [{k: v.replace("@", module) if k != "options" else v for k, v in e.items()} for e in entries]
        with importable(tmp_path):
            found = hook_mistakes(Flow(name="f", download=False, hooks=hooks))
        sys.modules.pop(module, None)
        return [mistake.replace(module, "@") for mistake in found]

    return check


def hook(*methods, base=""):
    return f"class H({base}):\n" + "".join(f"    def {method}\n" for method in methods)


START = "on_start(self): ..."


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (hook(START, "after_wrok(self, item): ..."), {}, '"after_wrok", which is never called (did you mean'),
        (hook(START, "afterWork(self, item): ...", base="Hook"), {}, 'did you mean "after_work"'),
        (hook(START, "on_stpo(self): ..."), {}, 'did you mean "on_stop"'),
        (hook("load(self): ..."), {}, "has none of these methods"),
        (hook(START, base="Hook"), {"dsn": 1}, 'has no option "dsn" (it takes none)'),
        (hook(START, "__init__(self, table=1): ..."), {"tabel": 1}, 'did you mean "table"'),
        (hook(START, "__init__(self, dsn): ..."), {}, 'needs the option "dsn"'),
        (hook(START, "__init__(self, options): ..."), {"dsn": 1}, 'write { sr3 = "@.H" }'),
        (hook(START) + "H = H()", {"dsn": 1}, "is not a class, so it cannot take options"),
        ("import absent_module", {}, "No module named 'absent_module'"),
    ],
)
def test_a_mistake_is_found_without_starting_the_hook(mistakes, source, options, message):
    [found] = mistakes(source, {"use": "@:H", "options": options})
    assert message in found


@pytest.mark.parametrize(
    "source",
    [
        hook("after_accept(self, item): self.after_worker(item)", "after_worker(self, item): ..."),
        hook(START, "after_fork(self): ...", "on_step(self, number): ...", "_after_wrok(self, item): ..."),
        hook(START, "on_setup(self): ...", "on_started(self): ...", "after_work_done(self, item): ..."),
        hook(START, "__init__(self, options=None): ..."),
        hook(START, base="dict"),
    ],
)
def test_helper_methods_and_ordinary_constructors_are_no_mistakes(mistakes, source):
    assert mistakes(source, {"use": "@:H"}) == []


def test_all_mistakes_are_found_at_once(mistakes):
    source = hook(START, "after_wrok(self, item): ...", "gather(self, count): ...", "send(self, msg): ...")
    found = mistakes(source, {"use": "@:H", "options": {"a": 1}}, {"use": "@:G"}, {"sr3": "@.H"})
    expected = [
        "after_wrok",
        'no option "a"',
        'has no "G"',
        '"gather"',
        '"send"',
        "after_wrok",
        "one argument",
    ]
    assert all(text in mistake for text, mistake in zip(expected, found, strict=True))


async def test_a_pump_refuses_a_misspelt_method_of_an_applications_hook(world):
    class Typo:
        def on_start(self): ...

        def after_wrok(self, item): ...

    with pytest.raises(SettingsError, match='did you mean "after_work"'):
        await world.pump(Typo()).run()

"""Callbacks become hooks, and what pump does not run is named."""

import pytest

BROKER = "broker amqps://example.org/\nqueueName q\n"
START = f"{BROKER}directory /data\n"


def test_callbacks_become_hooks_in_sr3s_order_with_their_options(home):
    for name in "mine", "one", "two":
        home.write(f"plugins/{name}.py", "")
    flow = home.convert(
        f"{START}callback mine.Load\ncallback_prepend one\ncallback_prepend two\nflowcb mine.Load\n"
        "table obs 2\nstation A\nstation B\nset mine.Load.mode ${YYYY}\ncallback log"
    )
    shared = {"table": "obs 2", "station": ["A", "B"]}
    assert flow["hooks"] == [
        {"sr3": "two", "options": shared},
        {"sr3": "one", "options": shared},
        {"sr3": "mine.Load", "options": shared | {"mode": "$${YYYY}"}},
    ]
    assert home.settings.flow[0].hooks[2].options["mode"] == "${YYYY}"
    assert "To do" not in home.notes


def test_a_callback_gets_those_of_sr3s_own_options_that_no_key_holds(home):
    lines = "timeout 10\npermDirDefault 750\npermDefault off\nsource me\nbaseDir /a/${YYYY}"
    home.convert(f"{START}{lines}\ncallback accept.speedo")
    expected = {"timeout": "10", "permDirDefault": "750", "source": "me", "baseDir": "/a/${YYYY}"}
    assert home.settings.flow[0].hooks[0].options == expected


def test_a_delay_keeps_the_one_name_that_sr3s_callback_obeys(home):
    flow = home.convert(f"{START}accept .*\nmsg_fdelay 3600\nplugin msg_fdelay", tree="sarra")
    assert flow["hooks"] == [{"sr3": "filter.fdelay", "options": {"msg_fdelay": "3600"}}]


def test_the_trees_plugins_are_the_settings_plugins(home):
    file = home.write("plugins/mine.py", "class Mine:\n    def after_work(self, worklist): ...")
    assert home.convert(f"{START}callback mine")["hooks"] == [{"sr3": "mine"}]
    assert home.settings.plugins == file.parent


def test_a_callback_that_is_nowhere_is_named(home):
    home.convert(f"{START}callback accept.speedo\ncallback absent.Load")
    assert home.notes.endswith(
        "To do or check: pump will not start until it can import the callback absent.Load"
    )


def test_an_option_that_may_be_a_secret_becomes_a_variable(home, monkeypatch):
    for name in "API_KEY", "PASSPHRASE", "DSN":
        monkeypatch.setenv(f"SR3_CASE_{name}", name)
    home.convert(
        f"{START}callback mine\napi_key SECRET\npassphrase SECRET\ndsn postgresql://me:SECRET@db/obs"
    )
    assert "SECRET" not in home.text
    assert home.settings.flow[0].hooks[0].options == {
        "api_key": "API_KEY",
        "passphrase": "PASSPHRASE",
        "dsn": "DSN",
    }


@pytest.mark.parametrize(
    ("lines", "directory"), [("directory /", "/"), ("directory /nfs", "/nfs"), ("", "/")]
)
def test_a_hook_keeps_its_path_when_nothing_is_downloaded(home, lines, directory):
    flow = home.convert(f"{BROKER}download off\nmirror on\n{lines}\naccept .*\ncallback mine")
    assert (flow["download"], flow["directory"], flow["mirror"]) == (False, directory, True)
    assert "Not needed" not in home.notes


@pytest.mark.parametrize(
    ("line", "note"),
    [
        (
            "on_file load.py",
            "on_file load.py: pump does not run version 2 plugins: rewrite it as a hook's after_work",
        ),
        ("plugin load", "plugin load: pump does not run version 2 plugins"),
        ("callback send.email", "callback send.email: pump does not run this callback"),
        ("callback fetcher", "callback fetcher: pump cannot call its download"),
        ("callback accept.key_filter", 'it uses sr3\'s "masks"'),
        ("callback filter.wmo00_split", 'it uses sr3\'s "fromFileData"'),
        ("callback accept.distbydir", "pump does not run this callback"),
    ],
)
def test_what_pump_does_not_run_is_named_and_no_file_is_discarded_unread(home, line, note):
    home.write("plugins/fetcher.py", "raise SystemExit\nclass Fetcher:\n    def download(self, msg): ...")
    flow = home.convert(f"{START}discard on\n{line}")
    assert not flow.keys() & {"hooks", "discard"}
    assert note in home.notes


def test_version_2s_own_plugins_are_ported_or_not_needed(home):
    flow = home.convert(
        f"{START}accept .*\non_message msg_replace_new_dir\nmsg_replace_new_dir a,b\non_file file_log",
        tree="sarra",
    )
    assert flow["hooks"] == [{"sr3": "accept.pathreplace", "options": {"pathReplace": "a,b"}}]
    assert "To do" not in home.notes


@pytest.mark.parametrize(
    ("line", "by"),
    [("nodupe_basis name", "name"), ("callback_prepend nodupe.data", "content"), ("nodupe_basis path", None)],
)
def test_the_basis_of_duplicates_carries_over(home, line, by):
    flow = home.convert(f"{START}nodupe_ttl 1h\n{line}")
    assert (flow.get("duplicates_by"), "remove" in flow["operations"]) == (by, by is None)

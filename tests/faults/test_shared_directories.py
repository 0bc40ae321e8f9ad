"""One flow never deletes what another keeps."""

import pytest

from pump import Settings
from pump.errors import SettingsError
from pump.service.checks.preflight import preflight

DISCARD, MIRROR = {"discard": True}, {"operations": ["create", "remove"]}
DATED = {"mask": {"accept": r"(?P<date>\d{8})"}}
PARTNER = {"send": {"url": "sftp://partner.example/in"}}


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    (tmp_path / "link").symlink_to("data")

    def check(one, other):
        flows = [{"name": name, "directory": "data"} | keys for name, keys in (("a", one), ("b", other))]
        preflight(Settings(state="state", flow=flows))

    return check


@pytest.mark.parametrize(
    ("deleter", "keeper"),
    [
        (DISCARD, {}),
        (DISCARD, {"directory": "data/below"}),
        (DISCARD | {"directory": "data/below"}, {}),
        (DISCARD | {"directory": "link"}, {}),
        (DISCARD | {"mirror": False}, {"directory": "data/{source}", "mirror": False}),
        (DISCARD, {"directory": "other", "source": {"watch": "link"}}),
        (MIRROR, {}),
        (MIRROR, DISCARD | {"directory": "data/below"}),
        ({"operations": ["create", "rename"]}, {}),
        (MIRROR | PARTNER, PARTNER | {"directory": "other"}),
    ],
)
def test_a_flow_that_could_delete_anothers_files_is_refused(check, deleter, keeper):
    with pytest.raises(SettingsError, match=r'flow "a": .* could delete .* flow "b" .* directory of its own'):
        check(deleter, keeper)


def test_a_flow_may_not_discard_where_another_sends(check, tmp_path):
    with pytest.raises(SettingsError, match="could delete"):
        check(DISCARD, {"directory": "other", "send": {"url": f"file://{tmp_path}/link"}})


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({}, {}),
        (DISCARD, DISCARD),
        (DISCARD, {"directory": "data2"}),
        (MIRROR | {"directory": "data/a"}, MIRROR | {"directory": "data/b"}),
        (DISCARD | {"directory": "data/a_{source}"}, {"directory": "data/b_{source}"}),
        (DISCARD | DATED | {"directory": "data/{date}/a"}, DATED | {"directory": "data/{date}/b"}),
        (DISCARD | {"directory": "data/{now:%Y/%m}/a"}, {"directory": "data/{now:%Y/%m}/b"}),
        (DISCARD | {"mirror": False}, {"directory": "data/below"}),
        (DISCARD | {"filename": "{name}.a"}, {"filename": "{name}.b"}),
        (DISCARD | PARTNER, PARTNER | {"directory": "other"}),
        (MIRROR, {"download": False, "source": {"watch": "data"}}),
        (
            DISCARD | {"directory": "data/out"},
            {"download": False, "source": {"watch": "data", "recursive": False}},
        ),
    ],
)
def test_flows_that_cannot_lose_files_may_share(check, one, other):
    check(one, other)

import importlib.metadata
import json
import shlex
import sys

import pytest

from pump.errors import missing_extra

METADATA = """Name: pump-flow
Requires-Dist: click>=8.1
Requires-Dist: paho-mqtt>=2.2; extra == 'mqtt'
Requires-Dist: watchfiles>=1; extra == 'watch'
"""
GIT = {"url": "https://git.example.org/my pump", "vcs_info": {"vcs": "git", "commit_id": "abc"}}
PIP = "PYTHON -m pip install"
RECEIPT = '[tool]\nrequirements = [{ name = "pump-flow", extras = ["watch"] }]'


@pytest.mark.parametrize(
    ("origin", "marker", "command"),
    [
        ({"url": "file://HERE", "dir_info": {}}, {}, f"{PIP} HERE[mqtt]"),
        ({"url": "file://HERE", "dir_info": {"editable": True}}, {}, f"{PIP} -e HERE[mqtt]"),
        (
            {"url": "file://HERE/a%20b.whl", "archive_info": {}},
            {"a b.whl": ""},
            f"{PIP} 'HERE/a b.whl[mqtt]'",
        ),
        ({"url": "file://HERE/gone.whl", "archive_info": {}}, {}, f"{PIP} paho-mqtt>=2.2"),
        ({}, {}, f"{PIP} paho-mqtt>=2.2"),
        (GIT, {}, f"{PIP} 'pump-flow[mqtt] @ git+https://git.example.org/my%20pump@abc'"),
        (
            {"url": "file://HERE"},
            {"pipx_metadata.json": '{"environment": "p"}'},
            "pipx runpip p install HERE[mqtt]",
        ),
        ({"url": "file://HERE"}, {"uv-receipt.toml": RECEIPT}, "uv tool install HERE[watch,mqtt]"),
    ],
    ids=["clone", "editable", "wheel", "wheel that is gone", "unknown", "git", "pipx", "uv tool"],
)
def test_a_missing_extra_names_the_command_for_this_install(tmp_path, monkeypatch, origin, marker, command):
    files = {"METADATA": METADATA, "direct_url.json": json.dumps(origin).replace("HERE", str(tmp_path))}
    for name, text in (files | marker).items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    monkeypatch.setattr(
        importlib.metadata, "distribution", lambda _: importlib.metadata.Distribution.at(tmp_path)
    )
    given = str(missing_extra("mqtt", "mqtt://")).partition(": run ")[2]
    assert shlex.split(given) == shlex.split(
        command.replace("HERE", str(tmp_path)).replace("PYTHON", sys.executable)
    )

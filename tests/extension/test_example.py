"""Another package adds all four kinds of adapter."""

import os
import subprocess
import sys

from tests.servers.base import PROJECT

EXAMPLE = PROJECT / "docs/pump-sqlite"


def run(*command, **options):
    done = subprocess.run([sys.executable, "-m", *command], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_example_package_installs_and_keeps_every_contract(tmp_path):
    run("pip", "install", "--no-index", "--no-deps", "--no-build-isolation", "--target", tmp_path, EXAMPLE)
    environment = os.environ | {"PYTHONPATH": f"{tmp_path}:{PROJECT}"}
    report = run("pytest", "-v", "-p", "no:cacheprovider", EXAMPLE / "test_contracts.py", env=environment)
    for suite in "TestTransfer", "TestBroker", "TestSource", "TestDestination":
        assert f"::{suite}::" in report

"""Importable too, for the tests of sending and mirroring."""

import pytest

from tests.sources.support import Site
from tests.transfer.conftest import no_proxy_from_the_environment
from tests.transfer.test_contract import ftp, place, ssh, web

__all__ = ["ftp", "no_proxy_from_the_environment", "place", "site", "ssh", "web"]


@pytest.fixture
def site(tmp_path, stack, monkeypatch):
    monkeypatch.setattr("pump.retry.FIRST_DELAY", 0.02)
    return Site(tmp_path, stack)

import ast
import re
import stat
from pathlib import Path

import pytest

import pump
from pump import PumpError, Settings
from pump.errors import InUseError
from pump.journal import open_journal


@pytest.fixture
def settings(tmp_path):
    return Settings(state=tmp_path / "state")


async def test_one_process_owns_a_journal_and_nobody_else_can_read_it(settings, journal):
    with pytest.raises(InUseError, match="another pump is already running"):
        async with open_journal(settings):
            pass
    modes = {stat.S_IMODE(path.stat().st_mode) for path in settings.state.iterdir()}
    assert modes == {0o600}


async def test_a_damaged_journal_is_named_and_left_as_it_is(settings):
    settings.state.mkdir()
    (file := settings.state / "journal.sqlite").write_bytes(b"junk" * 500)
    with pytest.raises(PumpError, match=r"journal\.sqlite: file is not a database"):
        async with open_journal(settings):
            pass
    assert file.read_bytes() == b"junk" * 500


async def test_an_older_sqlite_than_pump_needs_is_refused_by_name(settings, monkeypatch):
    monkeypatch.setattr("sqlite3.sqlite_version_info", (3, 26, 0))
    monkeypatch.setattr("sqlite3.sqlite_version", "3.26.0")
    with pytest.raises(PumpError, match=r"needs SQLite 3\.34 or later, and this Python has 3\.26\.0"):
        async with open_journal(settings):
            pass
    assert not settings.state.exists()


# What SQLite has gained since 3.34, or has in every build only since then.
NEWER = re.compile(
    r"\b(RETURNING|DROP COLUMN|MATERIALIZED|STRICT|(RIGHT|FULL)( OUTER)? JOIN|DISTINCT FROM)\b|->"
    r"|ON CONFLICT DO UPDATE|\b(unixepoch|timediff|concat(_ws)?|string_agg|octet_length|unhex|jsonb?_\w+"
    r"|ceil(ing)?|floor|pow(er)?|sqrt|ln|log|mod|sign|trunc)\("
)


def test_no_statement_needs_a_newer_sqlite_than_rhel_9_has():
    package = Path(pump.__file__).parent
    texts = [re.sub("--.*", "", file.read_text()) for file in package.rglob("*.sql")]
    for file in set(package.glob("journal/**/*.py")) - {package / "journal/postgres.py"}:
        nodes = ast.walk(ast.parse(file.read_text()))
        texts += [node.value for node in nodes if type(node) is ast.Constant and type(node.value) is str]
    assert sum("SELECT" in text for text in texts) > 50
    assert [text for text in texts if NEWER.search(text)] == []

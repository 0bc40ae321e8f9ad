import stat

import pytest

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

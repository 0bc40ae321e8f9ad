"""The comparison itself, with the time given."""

from pump.sources.directory.tracker import Change, ChangeTracker, EntryStat, EntryType, KnownEntry, Listing

DIRECTORY = EntryStat(EntryType.DIRECTORY)


def file(size=1, inode=None):
    return EntryStat(EntryType.FILE, size, 5.0, inode=inode)


def ledger_of(sights, renames=False):
    return ChangeTracker(
        {path: KnownEntry(sight) for path, sight in sights.items()}, 2, files_settle=True, renames=renames
    )


def settled(ledger, view):
    assert ledger.compare(view, 0, 0) == []
    return ledger.compare(view, 2, 2)


def test_a_file_that_keeps_growing_never_settles():
    ledger = ledger_of({})
    assert not any(
        ledger.compare(Listing({"a": file(second)}), second, second) for second in range(0, 100, 10)
    )
    assert ledger.compare(Listing({"a": file(90)}), 91, 91) == []
    assert ledger.compare(Listing({"a": file(90)}), 92, 92) == [Change("a", file(90))]


def test_a_slow_look_does_not_count_as_time_unchanged():
    ledger, view = ledger_of({}), Listing({"a": file()})
    assert ledger.compare(view, 0, 10) == ledger.compare(view, 10, 20) == []


def test_a_file_that_is_away_for_a_moment_is_not_removed():
    ledger = ledger_of({"a": file()})
    assert ledger.compare(Listing(), 0, 0) == ledger.compare(Listing({"a": file()}), 5, 5) == []
    assert not ledger.unsettled


def test_what_cannot_be_read_is_not_taken_for_gone():
    ledger = ledger_of({"d": DIRECTORY, "d/a": file(), "dd": file()})
    assert settled(ledger, Listing(unreadable=["d"])) == [Change("dd", None)]


def test_a_moved_directory_is_made_then_filled_and_the_old_one_goes_last():
    ledger = ledger_of({"d": DIRECTORY, "d/e": DIRECTORY, "d/e/a": file(inode=7)}, renames=True)
    changes = settled(ledger, Listing({"x/e/a": file(inode=7), "x/e": DIRECTORY, "x": DIRECTORY}))
    assert [(change.path, change.old_path) for change in changes] == [
        ("x", None),
        ("x/e", None),
        ("x/e/a", "d/e/a"),
        ("d/e", None),
        ("d", None),
    ]

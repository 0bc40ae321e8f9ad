"""The comparison itself, with the time given."""

from pump.sources.directory.tracker import Change, ChangeTracker, EntryStat, EntryType, KnownEntry, Listing

DIRECTORY = EntryStat(EntryType.DIRECTORY)


def file(size=1, inode=None):
    return EntryStat(EntryType.FILE, size, 5.0, inode=inode)


def tracker_of(stats, renames=False):
    return ChangeTracker(
        {path: KnownEntry(stat) for path, stat in stats.items()}, 2, files_settle=True, renames=renames
    )


def settled(tracker, listing):
    assert tracker.compare(listing, 0, 0) == []
    return tracker.compare(listing, 2, 2)


def test_a_file_that_keeps_growing_never_settles():
    tracker = tracker_of({})
    assert not any(
        tracker.compare(Listing({"a": file(second)}), second, second) for second in range(0, 100, 10)
    )
    assert tracker.compare(Listing({"a": file(90)}), 91, 91) == []
    assert tracker.compare(Listing({"a": file(90)}), 92, 92) == [Change("a", file(90))]


def test_a_slow_look_does_not_count_as_time_unchanged():
    tracker, listing = tracker_of({}), Listing({"a": file()})
    assert tracker.compare(listing, 0, 10) == tracker.compare(listing, 10, 20) == []


def test_a_file_that_is_away_for_a_moment_is_not_removed():
    tracker = tracker_of({"a": file()})
    assert tracker.compare(Listing(), 0, 0) == tracker.compare(Listing({"a": file()}), 5, 5) == []
    assert not tracker.unsettled


def test_what_cannot_be_read_is_not_taken_for_gone():
    tracker = tracker_of({"d": DIRECTORY, "d/a": file(), "dd": file()})
    assert settled(tracker, Listing(unreadable=["d"])) == [Change("dd", None)]


def test_a_moved_directory_is_made_then_filled_and_the_old_one_goes_last():
    tracker = tracker_of({"d": DIRECTORY, "d/e": DIRECTORY, "d/e/a": file(inode=7)}, renames=True)
    changes = settled(tracker, Listing({"x/e/a": file(inode=7), "x/e": DIRECTORY, "x": DIRECTORY}))
    assert [(change.path, change.old_path) for change in changes] == [
        ("x", None),
        ("x/e", None),
        ("x/e/a", "d/e/a"),
        ("d/e", None),
        ("d", None),
    ]

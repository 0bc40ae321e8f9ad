import pytest

from pump import Announcement, Checksum, Kind, Operation
from pump.routing.versions import Fingerprint, HolderState, LockResult, Version, contest, judge, rank


def mark(published=1.0, digest=None, method="md5", **fields):
    checksum = Checksum(method, digest) if digest else None
    return Fingerprint.of(
        Announcement(base_url="http://a", rel_path="x", published=published, checksum=checksum, **fields)
    )


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        (mark(1, b"a"), mark(2, b"a"), True),
        (mark(1, b"a", size=1, mtime=5), mark(1, b"b", size=1, mtime=5), False),
        (mark(1, b"a", size=1, mtime=5), mark(2, b"b", "sha512", size=1, mtime=5), True),
        (mark(1, size=1, mtime=5), mark(1, size=1, mtime=6), False),
        (mark(1, size=1), mark(2, size=1), False),
        (mark(1, size=1), mark(1), True),
        (mark(1, size=1), mark(1, size=2), False),
        (mark(1, tag="v1"), mark(2, tag="v1"), True),
        (mark(1), mark(1, operation=Operation.REMOVE), False),
    ],
)
def test_content_is_compared_by_the_best_evidence_that_both_have(one, other, same):
    assert one.same_content(other) is other.same_content(one) is same


def verdicts(*arrivals, now=1000):
    known, kinds = None, []
    for number, (content, published) in enumerate(arrivals):
        kind, known = judge(
            known, Version(mark(published, content.encode()), rank(published, now), number), now
        )
        kinds.append(kind)
    return " ".join(kinds[1:])


def test_versions_in_order_and_out_of_it():
    assert verdicts(("a", 1), ("b", 2), ("a", 3)) == "accepted accepted"
    assert verdicts(("b", 2), ("a", 1)) == Kind.STALE
    assert verdicts(("a", 1), ("b", 1)) == Kind.ACCEPTED
    assert verdicts(("a", 1), ("a", 3), ("b", 2)) == "duplicate stale"


def test_a_time_in_the_future_blocks_nothing_and_erases_nothing():
    assert verdicts(("a", 5), ("b", 1e9), ("c", 4), ("d", 6)) == "accepted stale accepted"
    assert verdicts(("a", 5), ("a", 1e9), ("b", 6)) == "duplicate accepted"


@pytest.mark.parametrize("ahead", [30, 120, 3600, 13 * 3600])
def test_a_publisher_whose_clock_runs_ahead_keeps_its_order(ahead):
    t = 1000 + ahead
    assert verdicts(("b", t), ("a", t - 20), ("c", t + 1)) == "stale accepted"
    assert verdicts(("a", t - 20), ("a", t), ("b", t - 10)) == "duplicate stale"
    assert verdicts(("a", t - 20), ("x", 1e9), ("b", t), ("a", t - 10)) == "accepted accepted stale"


@pytest.mark.parametrize("ahead", [120, 3600, 86_400, 1e9])
def test_one_time_in_the_future_does_not_block_a_right_clock(ahead):
    assert verdicts(("a", 1000 + ahead), ("b", 999), ("c", 998)) == "accepted stale"


@pytest.mark.parametrize(
    ("published", "content", "holder_state", "answer"),
    [
        (3, b"b", HolderState.LANDED, LockResult.GRANTED),
        (3, b"b", HolderState.IN_DOUBT, LockResult.GRANTED),
        (3, b"b", HolderState.HOLDING, LockResult.BUSY),
        (1, b"b", HolderState.LANDED, LockResult.SUPERSEDED),
        (1, b"b", HolderState.IN_DOUBT, LockResult.BLOCKED),
        (1, b"a", HolderState.LANDED, LockResult.GRANTED),
    ],
)
def test_an_item_never_replaces_what_a_later_one_landed(published, content, holder_state, answer):
    there = Version(mark(2, b"a"), 2, 1)
    found, after = contest(there, holder_state, Version(mark(published, content), published, 2))
    assert found is answer
    assert after.rank >= there.rank


def test_a_step_back_of_the_clock_makes_no_later_version_stale():
    before_the_step = Version(mark(5000, b"a"), rank(5000, 5000), 1)
    assert judge(before_the_step, Version(mark(1401, b"b"), rank(1401, 1401), 2), 1401)[0] is Kind.ACCEPTED

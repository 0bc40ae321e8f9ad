import pytest

from pump.flow.origins.policy import (
    BACKLOG_LASTS,
    BY_OPERATOR,
    FULL,
    RETRIES_PER_SECOND,
    STOPPING,
    ClaimPolicy,
    Halts,
)
from pump.item import LOCAL

ORIGIN = "https://one"


def test_an_origin_claims_again_when_half_of_its_batch_has_started():
    policy = ClaimPolicy(batch=100)
    assert policy.has_room(50)
    assert not policy.has_room(51)
    assert policy.plan(ORIGIN, queued=30, now=0).limit == 70


def test_without_a_backlog_retries_may_fill_a_claim():
    policy = ClaimPolicy(batch=100)
    policy.record(ORIGIN, fresh=24, retried=76, now=10)
    assert policy.plan(ORIGIN, queued=0, now=10).retries == 100


def test_beside_a_backlog_retries_are_rationed_and_never_starved():
    policy, retried = ClaimPolicy(batch=100), 0
    policy.record(ORIGIN, fresh=100, retried=0, now=0)
    for now in (step / 100 for step in range(1000)):
        plan = policy.plan(ORIGIN, queued=0, now=now)
        assert plan.first == plan.retries
        policy.record(ORIGIN, plan.limit - plan.retries, plan.retries, now)
        retried += plan.retries
    assert retried == pytest.approx(10 * RETRIES_PER_SECOND, rel=0.06)


def test_one_origins_retries_do_not_use_up_anothers_ration():
    policy = ClaimPolicy(batch=100)
    policy.record(ORIGIN, fresh=100, retried=0, now=0)
    policy.record(ORIGIN, fresh=90, retried=10, now=0)
    assert policy.plan(ORIGIN, queued=0, now=0.1).retries == 0
    assert policy.plan("https://two", queued=0, now=0.1).retries > 0


def test_rationing_ends_with_the_backlog():
    policy = ClaimPolicy(batch=100)
    policy.record(ORIGIN, fresh=100, retried=0, now=5)
    assert policy.is_rationing(5)
    assert not policy.is_rationing(5 + BACKLOG_LASTS)


@pytest.mark.parametrize(
    ("reason", "stops_local"), [(FULL, False), (STOPPING, True), (BY_OPERATOR, True), ("no disk", True)]
)
def test_only_a_full_disk_spares_the_items_that_have_landed(reason, stops_local):
    assert Halts({reason}).stop(ORIGIN)
    assert Halts({reason}).stop(LOCAL) == stops_local


def test_a_paused_origin_stops_no_other():
    halts = Halts(paused_origins={ORIGIN})
    assert (halts.stop(ORIGIN), halts.stop("https://two"), halts.outage) == (True, False, "")


def test_claims_yield_to_intake_while_it_reads_a_backlog_but_are_never_starved():
    policy, yielded = ClaimPolicy(batch=100), []
    for tick in range(100):
        policy.on_read_ahead(100, 10 + tick / 10)
        yielded.append(policy.yields_to_intake(10 + tick / 10))
    assert not yielded[0]
    assert 70 < sum(yielded) < 85
    assert not policy.yields_to_intake(21)

from pump.flow.health import Health


def test_silence_pauses_only_an_origin_that_is_being_asked_and_any_byte_ends_it():
    health = Health()
    health.notice_silence(100)
    health.ask(100)
    health.notice_silence(101.9)
    assert not health.trouble
    health.notice_silence(102)
    assert health.trouble
    health.hear(103, asked_at=100)
    assert not health.trouble


def test_server_errors_pause_an_origin_only_for_several_paths_in_a_row():
    health = Health()
    for url in "aaaab":
        health.blame_itself(url, "500", 1)
    health.hear(2, asked_at=2)
    for url in "cd":
        health.blame_itself(url, "500", 3)
    assert not health.trouble
    health.blame_itself("e", "500", 4)
    assert health.trouble == "500"


def test_a_refusal_ends_only_with_a_later_request_and_retry_after_is_obeyed():
    health = Health()
    health.refuse("429", 10, retry_after=30)
    health.hear(11, asked_at=9)
    assert health.trouble
    assert health.next_probe == 40
    health.hear(41, asked_at=40)
    assert not health.trouble


def test_an_hour_of_retry_after_is_not_cut_short_by_a_request_that_was_under_way():
    health = Health()
    health.refuse("no connection", 5)
    health.refuse("429", 10, retry_after=3600)
    health.hear(11, asked_at=9)
    assert health.trouble
    assert not health.take_probe(3609)
    assert health.take_probe(3610)

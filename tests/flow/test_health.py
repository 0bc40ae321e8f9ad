from pump.flow.origins.breaker import OriginBreaker


def test_silence_pauses_only_an_origin_that_is_being_asked_and_any_byte_ends_it():
    breaker = OriginBreaker()
    breaker.check_silence(100)
    breaker.ask(100)
    breaker.check_silence(109.9)
    assert not breaker.error
    breaker.check_silence(110)
    assert breaker.error
    breaker.on_response(115, asked_at=100)
    assert not breaker.error
    breaker.check_silence(150)
    assert not breaker.error  # it is known to be slow now


def test_server_errors_pause_an_origin_only_for_several_paths_in_a_row():
    breaker = OriginBreaker()
    for url in "aaaab":
        breaker.on_server_error(url, "500", 1)
    breaker.on_response(2, asked_at=2)
    for url in "cd":
        breaker.on_server_error(url, "500", 3)
    assert not breaker.error
    breaker.on_server_error("e", "500", 4)
    assert breaker.error == "500"


def test_a_refusal_ends_only_with_a_later_request_and_retry_after_is_obeyed():
    breaker = OriginBreaker()
    breaker.refuse("429", 10, retry_after=30)
    breaker.on_response(11, asked_at=9)
    assert breaker.error
    assert breaker.next_probe == 40
    breaker.on_response(41, asked_at=40)
    assert not breaker.error


def test_an_hour_of_retry_after_is_not_cut_short_by_a_request_that_was_under_way():
    breaker = OriginBreaker()
    breaker.refuse("no connection", 5)
    breaker.refuse("429", 10, retry_after=3600)
    breaker.on_response(11, asked_at=9)
    assert breaker.error
    assert not breaker.take_probe(3609)
    assert breaker.take_probe(3610)

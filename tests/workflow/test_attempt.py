import pytest

from pump import Kind


@pytest.mark.parametrize("ending", ["exit 1", "sh -c 'kill -9 $$'; exit $?", "kill -9 $$"])
async def test_a_file_that_a_failed_attempt_has_half_rewritten_is_fetched_again(site, monkeypatch, ending):
    monkeypatch.setattr("pump.retry.FIRST_DELAY", 0.0)
    site.program(
        "rewrite",
        f'echo "$(cat "$1")" >> notes; [ -e tried ] || {{ touch tried; printf HA > "$1"; {ending}; }}',
    )
    async with site.running("""
        FLOW
        tasks = ["rewrite"]
        [[task]]
        name = "rewrite"
        command = ["./rewrite", "{path}"]
    """):
        await site.deliver("a.txt", content="whole")
        await site.sees(Kind.DELIVERED)
    assert site.notes == ["whole", "whole"]
    assert (site.data / "a.txt").read_text() == "whole"

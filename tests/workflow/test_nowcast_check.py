import sys

import pytest

from pump.workflow.programs import problems
from tests.workflow.test_nowcast import write_system


@pytest.mark.parametrize(
    ("python", "code", "cause"),
    [
        ("$(NOWCAST.ENV.NOT_SET)/python", "", "the environment variable NOT_SET is not set"),
        ("/no/python", "", "No such file or directory: /no/python"),
        (None, "import not_there", 'cannot import "bay.next_workers"'),
    ],
)
async def test_a_system_whose_decisions_cannot_run_is_reported(site, python, code, cause):
    settings = site.configure(write_system(site, python or sys.executable))
    site.write("plugins/bay/next_workers.py", code)
    [problem] = await problems(settings)
    assert cause in problem


async def test_a_sound_system_has_no_problems(site):
    assert await problems(site.configure(write_system(site))) == []

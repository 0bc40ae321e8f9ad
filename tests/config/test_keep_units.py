import pytest
from pydantic import ValidationError

from pump.config.flow import Flow


@pytest.mark.parametrize(("key", "value"), [("keep", 3), ("keep", "3"), ("keep", "3M"), ("keep_size", 500)])
def test_a_limit_whose_unit_is_in_doubt_is_refused(key, value):
    with pytest.raises(ValidationError, match="needs a unit"):
        Flow(name="feed", directory="data", **{key: value})

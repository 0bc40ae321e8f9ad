from tests.flow.conftest import world  # noqa: F401
from tests.operating.conftest import brisk  # noqa: F401

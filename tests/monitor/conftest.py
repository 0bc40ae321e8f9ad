from tests.flow.conftest import world  # noqa: F401
from tests.service.conftest import brisk  # noqa: F401

from tests.flow.conftest import world  # noqa: F401

from tests.workflow.conftest import site  # noqa: F401

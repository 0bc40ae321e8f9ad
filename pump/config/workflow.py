"""Settings for tasks and sets."""

from collections.abc import Sequence

from pump.config.flow import Flow
from pump.config.types import Model


class WorkflowSettings(Model):
    """The top-level keys that concern tasks and sets."""

    def check_workflow(self, flows: Sequence[Flow]) -> None:
        """Raise ValueError if tasks, sets and flows do not fit together."""

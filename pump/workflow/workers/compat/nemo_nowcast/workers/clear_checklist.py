"""Empty the checklist."""

from typing import Any

from . import make, run


def clear_checklist(parsed_args: object, config: object, tell_manager: Any) -> None:
    tell_manager("clear checklist")


if __name__ == "__main__":
    run(make("clear_checklist", __doc__), clear_checklist)

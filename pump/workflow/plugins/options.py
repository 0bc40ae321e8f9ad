"""The options of the plugins that come with pump, which are checked before any job runs."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

OPTIONS = {"rename": ("FilePrefix", "FileSuffix", "Pattern", "Replacement"), "cleanup": ("max_age", "MaxAge")}


def option_mistakes(known: tuple[str, ...], options: Mapping[str, Any]) -> Iterator[str]:
    """With a misspelt option, the wrong files might be renamed or deleted."""
    if not options or options.keys() - set(known):
        yield f"the options are {', '.join(known)}, and this task has {', '.join(options) or 'none'}"
    try:
        if "Pattern" in options:
            re.sub(options["Pattern"], options.get("Replacement", ""), "")
    except (re.error, TypeError, IndexError) as error:
        yield f'"Pattern" and "Replacement" must be a regular expression and its replacement: {error}'
    for name in filter(options.__contains__, OPTIONS["cleanup"]):
        from pump.config.quantities import parse_duration  # a task's own Python may lack it

        try:
            parse_duration(options[name])
        except ValueError as error:
            yield f"{name}: {error}"

"""Settings for files that belong together."""

import re
from functools import cached_property
from typing import Annotated, Self

from pydantic import Field, model_validator

from pump import registry
from pump.config.endpoint import Endpoint
from pump.config.pattern import Pattern
from pump.config.task_or_set import TaskOrSet, Values
from pump.config.triggers import Key, combinations
from pump.config.types import ONE_OR_MORE, Name, Period, TextTemplate, suggest
from pump.errors import PermanentError

SET_OUTCOMES = ("complete", "expired")


class FileSet(TaskOrSet):
    """Files that belong together, such as one forecast run. Its outcomes are `complete` and `expired`."""

    flow: Name | None = None
    """The flow that brings the files. Default: the only one."""
    match: Pattern
    """Searched for in the local path below the directory. Its named groups give the key and the member."""
    key: Annotated[tuple[str, ...], ONE_OR_MORE]
    """The groups that tell one cycle from another."""
    members: dict[str, Values]
    """The values of other groups, as lists or ranges such as `"001..048"`. Each combination is a member."""
    optional: dict[str, Values] = Field(default_factory=dict)
    """Members that have one of these values are not waited for, and not fetched."""
    quiet: Period = 600
    """When no member has come for this long, those that have no item are fetched from `fetch_missing`."""
    fetch_missing: TextTemplate | None = None
    """A member's URL. It goes through the flow as if its path had been announced."""
    deadline: Period = 86_400
    """The set expires this long after its first member, or after its time in `schedule`."""

    @cached_property
    def axes(self) -> dict[str, tuple[str, ...]]:
        """The values of each field of a member, optional ones included."""
        return {
            name: tuple(dict.fromkeys(values + self.optional.get(name, ())))
            for name, values in self.members.items()
        }

    @cached_property
    def roster(self) -> dict[str, Key]:
        """Every member's fields, by its name."""
        return {"/".join(fields.values()): fields for fields in combinations(self.axes)}

    @cached_property
    def required(self) -> tuple[str, ...]:
        return tuple(
            member
            for member, fields in self.roster.items()
            if not any(fields[name] in values for name, values in self.optional.items())
        )

    @cached_property
    def required_set(self) -> frozenset[str]:
        return frozenset(self.required)

    def identify(self, path: str) -> tuple[Key, str] | None:
        """The key and the name of the member that this file is, if it is one."""
        if found := self.match.search_or_skip(path):
            groups = found.groupdict("")
            if (member := "/".join(groups[name] for name in self.members)) in self.roster:
                return {name: groups[name] for name in self.key}, member
        return None

    @model_validator(mode="after")
    def _groups_are_known(self) -> Self:
        groups = self.match.groupindex
        for place, names, known, whose in (
            ("key", self.key, groups, "match"),
            ("members", self.members, groups, "match"),
            ("optional", self.optional, self.members, "members"),
        ):
            for name in names:
                if name not in known:
                    raise ValueError(f'{place}: {whose} has no group "{name}"{suggest(name, known)}')
        for name in self.members.keys() & set(self.key):
            raise ValueError(f'the group "{name}" is in both key and members')
        if not (self.members and self.required):
            raise ValueError("members must name at least one that is not optional")
        self.require_time_formats(self.key)
        return self

    @model_validator(mode="after")
    def _each_member_has_a_url(self) -> Self:
        if not self.fetch_missing:
            return self
        server = re.match(r"\w+://[^/]*/", self.fetch_missing.prefix)
        if not server or Endpoint.parse(server[0]).scheme not in registry.TRANSFERS:
            raise ValueError(
                "fetch_missing must be a URL such as https://host/..., with fields only after the host"
            )
        known = [*self.key, *self.members]
        for name in sorted(self.fetch_missing.fields.difference(known)):  # the URL may hold a password
            raise ValueError(f"fetch_missing: unknown field {{{name}}} (known here: {', '.join(known)})")
        try:
            self.fetch_missing.fill(dict.fromkeys(known, "0" * 16))
        except PermanentError:
            raise ValueError("fetch_missing: fields are text, and take no number or date format") from None
        for name, values in self.members.items():
            if len(values) > 1 and name not in self.fetch_missing.fields:
                raise ValueError(f"fetch_missing lacks {{{name}}}, so several members would have one URL")
        return self

"""Text with `{fields}`, filled per file, job or set."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from string import Formatter

from pump.config.endpoint import hide_secrets
from pump.errors import PermanentError


@dataclass(frozen=True)
class Template:
    """Python's format syntax: `{date}`, `{1}`, `{topic[3]}`, `{published:%Y%m%d}`, and `{{` for a brace.

    Only text from the settings is ever a template. What is filled in is not expanded again.
    """

    text: str

    def __post_init__(self) -> None:
        if "" in self.fields:
            raise ValueError(f'"{self._shown}": a field needs a name; write {{{{}}}} for plain braces')

    def __str__(self) -> str:
        return self.text

    @property
    def _shown(self) -> str:
        return hide_secrets(self.text)

    @staticmethod
    def escape(text: str) -> str:
        return text.replace("{", "{{").replace("}", "}}")

    @cached_property
    def fields(self) -> frozenset[str]:
        try:
            found = [field for _, field, _, _ in Formatter().parse(self.text) if field is not None]
        except ValueError as error:
            raise ValueError(f'"{self._shown}": {error}; write {{{{ or }}}} for a plain brace') from None
        return frozenset(re.split(r"[.\[]", field)[0] for field in found)

    @cached_property
    def prefix(self) -> str:
        """The text before the first field."""
        prefix = ""
        for literal, field, _, _ in Formatter().parse(self.text):
            prefix += literal
            if field is not None:
                break
        return prefix

    def require_fields(self, known: Collection[str]) -> None:
        """Raise ValueError if the template uses a field that will not be there to fill it."""
        if unknown := sorted(self.fields.difference(known)):
            if f"${{{unknown[0]}" in self.text and "now" in known:
                raise ValueError(
                    f'"{self.text}": ${{{unknown[0]}}} is of sr3: for a date, write {{now:%Y%m%d}} or '
                    "{published:%Y%m%d}, with no $"
                )
            names = ", ".join(sorted(known)) or "none"
            raise ValueError(f'"{self.text}": unknown field {{{unknown[0]}}} (known here: {names})')

    def require_index(self, name: str) -> None:
        """Raise ValueError if this field is used in any way but `{name[index]}`."""
        for _, field, _, _ in Formatter().parse(self.text):
            if field and re.match(rf"{name}\b(?!\[[^]]+\]$)", field):
                raise ValueError(f'"{self.text}": say which value is meant, as in {{{name}[station]}}')

    def require_text_formats(self, texts: Collection[str]) -> None:
        """Raise ValueError if one of these fields is given the format of a number or a time."""
        for _, field, spec, _ in Formatter().parse(self.text):
            try:
                if spec and field in texts and "{" not in spec:
                    format("", spec)
            except ValueError:
                raise ValueError(
                    f'"{self.text}": {{{field}}} is text, which "{spec}" cannot format; '
                    f"{{{field}:0>3}} pads it, and {{published:%Y}} gives a date"
                ) from None

    def fill(self, fields: Mapping[str, object], numbered: Sequence[str] = ()) -> str:
        try:
            return self.text.format(*numbered, **fields)
        except (LookupError, AttributeError, TypeError, ValueError) as error:
            raise PermanentError(f'cannot fill "{self._shown}": {error!r}') from None

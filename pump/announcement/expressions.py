"""JMESPath expressions, with the few functions that feeds need besides the standard ones."""

import re
from collections.abc import Iterator
from typing import Any

import jmespath
import msgspec
from jmespath.exceptions import JMESPathError, JMESPathTypeError
from jmespath.functions import Functions, signature

from pump.errors import PermanentError

_MULTIHASH = {"d50110": "md5", "1220": "sha256", "2030": "sha384", "1340": "sha512", "1620": "sha3_256"}
_MULTIHASH |= {"1530": "sha3_384", "1440": "sha3_512"}


class _Functions(Functions):
    """The functions that an expression can call. Pump's own give null for null."""

    @signature({"types": ["string", "null"]})
    def _func_parse_json(self, text: str | None) -> Any:
        return None if text is None else msgspec.json.decode(text)

    @signature({"types": ["string", "null"]}, {"types": ["string"]}, {"types": ["string"]})
    def _func_replace(self, text: str | None, old: str, new: str) -> str | None:
        return text and text.replace(old, new)

    @signature({"types": ["string", "null"]})
    def _func_basename(self, url: str | None) -> str | None:
        return url and url.partition("?")[0].rpartition("/")[2]

    @signature({"types": ["array", "null"]}, {"types": ["string"]}, {"types": []})
    def _func_lookup(self, objects: list[Any] | None, key: str, value: Any) -> Any:
        return next((each for each in objects or () if type(each) is dict and each.get(key) == value), None)

    @signature({"types": ["string", "null"]})
    def _func_multihash(self, text: str | None) -> str | None:
        for prefix, method in _MULTIHASH.items():
            if text and text.lower().startswith(prefix):
                return f"{method}:{text[len(prefix) :]}"
        return text and f"multihash:{text}"


_OPTIONS = jmespath.Options(custom_functions=_Functions())


class Expression:
    """The expression of one field of a map."""

    def __init__(self, field: str, text: str) -> None:
        """Raise ValueError if the text is not an expression."""
        self._field, self._text = field, text
        try:
            self._compiled = jmespath.compile(text)
        except (JMESPathError, RecursionError) as error:
            cause = re.sub(r",? for expression:$|:$", "", str(error).partition("\n")[0])
            raise ValueError(f"'{text}' is not a JMESPath expression: {cause}") from None
        # The library would find these only when a message comes.
        for name, count in _calls(self._compiled.parsed):
            if name not in _Functions.FUNCTION_TABLE:
                raise ValueError(f"'{text}': there is no function {name}()")
            wanted = _Functions.FUNCTION_TABLE[name]["signature"]
            if count < len(wanted) or (count > len(wanted) and not wanted[-1].get("variadic")):
                raise ValueError(f"'{text}': {name}() takes {len(wanted)} arguments, not {count}")

    def search(self, value: Any) -> Any:
        """Raise PermanentError, which names the field but never quotes the value: it may hold a secret."""
        try:
            return self._compiled.search(value, _OPTIONS)
        except JMESPathTypeError as error:
            raise self.misfit(f"gives {error.function_name}() a value of the wrong type") from None
        except msgspec.DecodeError:
            raise self.misfit("gives parse_json() text that is not JSON") from None
        except (ValueError, TypeError, ArithmeticError, RecursionError) as error:
            raise self.misfit(f"cannot be worked out ({type(error).__name__})") from None

    def misfit(self, problem: str) -> PermanentError:
        shown = self._text if len(self._text) <= 60 else f"{self._text[:57]}..."
        return PermanentError(f"map.{self._field} ('{shown}') {problem}")


def _calls(node: Any) -> Iterator[tuple[str, int]]:
    """The name of each function that a parsed expression calls, and the number of its arguments."""
    if isinstance(node, dict):
        if node["type"] == "function_expression":
            yield node["value"], len(node["children"])
        for child in node["children"]:
            yield from _calls(child)

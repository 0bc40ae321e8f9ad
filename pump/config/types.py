"""The kinds of value that settings are made of, and the base of every settings model."""

import difflib
import os
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    VERSION,
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)
from pydantic_core import ErrorDetails, InitErrorDetails, PydanticCustomError

from pump import cron, registry
from pump.config.endpoint import Endpoint
from pump.config.loader import UNKNOWN_KEY
from pump.config.quantities import parse_duration, parse_size
from pump.config.template import Template

# Before 2.14, a model that two threads are the first to use may validate as its base class does.
DEFER_BUILD = tuple(map(int, VERSION.split(".")[:2])) >= (2, 14)


class Model(BaseModel):
    """A table of the settings file: frozen, and strict about its keys."""

    # Every command pays for what is done here. So a model is built only once it is used, and the
    # docstrings of its keys are read only by `tables.meanings`.
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True, defer_build=DEFER_BUILD)

    @model_validator(mode="wrap")
    @classmethod
    def _name_unknown_keys(cls, table: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        try:
            return handler(table)
        except ValidationError as error:
            from pump.config.tables import unknown_key  # it knows every model

            mistakes = error.errors()
            for mistake in mistakes:
                if mistake["type"] == "extra_forbidden" and len(mistake["loc"]) == 1:
                    mistake["type"], mistake["msg"] = UNKNOWN_KEY, unknown_key(str(mistake["loc"][0]), cls)
            raise validation_error(cls.__name__, mistakes) from None


def validation_error(title: str, mistakes: list[ErrorDetails]) -> ValidationError:
    """Make one error of several mistakes, for a validator to raise."""
    details = [
        InitErrorDetails(type=PydanticCustomError(each["type"], each["msg"]), loc=each["loc"], input=None)
        for each in mistakes
    ]
    return ValidationError.from_exception_data(title, details, hide_input=True)


def suggest(word: str, known: Collection[str]) -> str:
    """The tail of an error message: the nearest known word, if one is near."""
    nearest = difflib.get_close_matches(word.lower(), known, n=1)
    return f' (did you mean "{nearest[0]}"?)' if nearest else ""


def base_directory(info: ValidationInfo) -> Path:
    """What relative paths start from: the settings file's directory, or in Python the current one."""
    return Path(info.context["base"]) if info.context else Path.cwd()


def _local_path(path: Path, info: ValidationInfo) -> Path:
    return Path(os.path.normpath(base_directory(info) / os.path.expanduser(path)))


def _template(value: object) -> Template:
    if not isinstance(value, str | Template):
        raise ValueError("expected text in quotes")
    return Template(str(value))


def _path_template(value: object, info: ValidationInfo) -> Template:
    text = Template.escape(str(value)) if isinstance(value, Path) else _template(value).text
    base = Template.escape(str(base_directory(info)))
    return Template(os.path.normpath(os.path.join(base, os.path.expanduser(text))))


def compile_pattern(value: object) -> re.Pattern[str]:
    if not isinstance(value, str | re.Pattern):
        raise ValueError("expected a regular expression in quotes")
    try:
        return re.compile(value)
    except re.error as error:
        hint = '; to match any text write ".*", not "*"' if "nothing to repeat" in error.msg else ""
        raise ValueError(f"'{value}' is not a regular expression: {error}{hint}") from None


def _with_unit(value: object) -> object:
    """For a limit that deletes files: 3 may be meant as days, and "3M" as months."""
    if isinstance(value, int | float | str) and re.fullmatch(r"[\d.\s]+M?\s*", str(value)):
        raise ValueError(f'"{value}" needs a unit that leaves no doubt, as in "90d", "5min" or "500GB"')
    return value


def _name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}", name):
        raise ValueError(f'"{name}" is not a name: use up to 64 letters, digits, "_", "-" and "."')
    return name


def url_of(*schemes: str | registry.Registry[Any]) -> PlainValidator:
    """Validate an Endpoint, which must have one of these schemes, or one that is in these registries."""
    groups = [group for group in schemes if not isinstance(group, str)]

    def validate(value: object) -> Endpoint:
        endpoint = value if isinstance(value, Endpoint) else Endpoint.parse(str(value).strip())
        scheme = endpoint.scheme
        if (
            scheme in schemes
            or any(scheme in group.built_in for group in groups)
            or any(scheme in g for g in groups)
        ):
            return endpoint
        names = [name for each in schemes for name in ([each] if isinstance(each, str) else each.names())]
        raise ValueError(
            f"the URL must start with one of {', '.join(f'{name}://' for name in dict.fromkeys(names))}"
        )

    return PlainValidator(validate)


def scheme_in(table: Any) -> str:
    """The scheme of a table's `url`, before the table is validated. It is empty if there is none."""
    return str(table.get("url", "")).strip().partition(":")[0].lower() if isinstance(table, dict) else ""


def chosen_by(choose: Callable[[Any], type[Model]]) -> WrapValidator:
    """Validate a table with the subclass that `choose` picks, so that adapters can have their own keys."""

    def validate(table: Any, handler: ValidatorFunctionWrapHandler, info: ValidationInfo) -> Any:
        return (
            choose(table).model_validate(table, context=info.context)
            if isinstance(table, dict)
            else handler(table)
        )

    return WrapValidator(validate)


AS_TEXT = PlainSerializer(str)

# For a list, so that `topics = "a.#"` means `topics = ["a.#"]` and [flow.source] means [[flow.source]].
ONE_OR_MORE = BeforeValidator(lambda value: value if isinstance(value, list | tuple | set) else [value])
# For a choice of words.
ANY_CASE = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
WITH_UNIT = BeforeValidator(_with_unit)

Duration = Annotated[float, BeforeValidator(parse_duration)]
Period = Annotated[Duration, Field(gt=0)]
Size = Annotated[int, BeforeValidator(parse_size)]
Name = Annotated[str, AfterValidator(_name)]
Cron = Annotated[str, AfterValidator(cron.validate)]
LocalPath = Annotated[Path, AfterValidator(_local_path)]
TextTemplate = Annotated[Template, PlainValidator(_template), AS_TEXT]
PathTemplate = Annotated[Template, PlainValidator(_path_template), AS_TEXT]
BrokerUrl = Annotated[Endpoint, url_of(registry.BROKERS), AS_TEXT]
TransferUrl = Annotated[Endpoint, url_of(registry.TRANSFERS), AS_TEXT]

"""Settings for one of a flow's hooks."""

from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import Discriminator, Field, Tag, model_validator

from pump.config.types import Model


class HookSettings(Model):
    """A hook with options, or a Sarracenia flow callback."""

    use: str | None = Field(None, min_length=1)
    """The hook, as `"module:Class"`."""
    sr3: str | None = Field(None, min_length=1)
    """Or an sr3 flow callback, named as on its `callback` line, such as `"module.Class"`."""
    options: dict[str, Any] = Field(default_factory=dict, repr=False)  # they may hold secrets
    """Keyword arguments for the hook's class, or the options that the callback reads."""

    if TYPE_CHECKING:

        def __init__(self, **keys: object) -> None: ...

    @model_validator(mode="after")
    def _names_one_hook(self) -> Self:
        if (self.use is None) == (self.sr3 is None):
            raise ValueError('give either use = "module:Class", or sr3 = "module.Class" for an sr3 callback')
        return self

    @classmethod
    def of(cls, entry: "str | HookSettings") -> "HookSettings":
        """Return an entry of `hooks` as a table, even if it is only a name."""
        return cls.model_construct(use=entry) if isinstance(entry, str) else entry

    @property
    def name(self) -> str:
        return self.use or self.sr3 or ""

    def __hash__(self) -> int:
        return hash(self.name)  # an option's value may be a list, which has no hash


def _form(entry: object) -> str | None:
    return "a name" if isinstance(entry, str) else "a table" if isinstance(entry, dict | Model) else None


AnyHook = Annotated[
    Annotated[str, Tag("a name")] | Annotated[HookSettings, Tag("a table")],
    Discriminator(
        _form,
        custom_error_type="hook",
        custom_error_message='expected "module:Class", or a table with "use" or "sr3"',
    ),
]

"""Settings for one feed."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import Field, SerializeAsAny, model_validator

from pump.config.brokers import Publish
from pump.config.hooks import AnyHook
from pump.config.mask import Mask, Placement
from pump.config.moves import check_move
from pump.config.outputs import Send, send_model
from pump.config.shared_paths import why_shared
from pump.config.sources import SourceSettings, WatchSettings, source_model
from pump.config.types import (
    ANY_CASE,
    ONE_OR_MORE,
    WITH_UNIT,
    Duration,
    Name,
    Period,
    Size,
    TransferUrl,
    chosen_by,
)

AnySource = SerializeAsAny[Annotated[SourceSettings, chosen_by(source_model)]]
AnySend = SerializeAsAny[Annotated[Send, chosen_by(send_model)]]
OperationName = Annotated[Literal["create", "remove", "rename", "link", "directory"], ANY_CASE]


class Flow(Placement):
    """Sources, masks, transfer, hooks, tasks and outputs for one feed."""

    name: Name
    """The journal keeps the flow's work under this name."""
    source: Annotated[tuple[AnySource, ...], ONE_OR_MORE] = ()
    """Where announcements come from. With none, the flow takes only what is posted or announced to it."""
    mask: Annotated[tuple[Mask, ...], ONE_OR_MORE] = ()
    """Which files are wanted, and where they go."""
    accept_unmatched: bool | None = None
    """Whether to accept files that no mask matches. Default: only if no mask accepts."""
    sundew_extension: bool = False
    """Masks see `:` and the announcement's Sundew extension after the URL, as they do in sr3."""
    max_age: Period | None = None
    """Reject announcements that were published longer ago than this."""
    max_file_age: Period | None = None
    """Reject files that were last modified longer ago than this."""
    min_file_age: Period | None = None
    """Hold files back until they were last modified this long ago."""
    operations: Annotated[frozenset[OperationName], ONE_OR_MORE] = frozenset({"create"})
    """What to obey; all five mirror a tree. The rest is skipped, but a renamed file is still a new file."""
    origins: Annotated[tuple[TransferUrl, ...], ONE_OR_MORE] = ()
    """If set, the only URL prefixes that are fetched. `file:` URLs always need an entry."""
    download: bool = True
    """If false, only hooks and outputs run."""
    verify: Annotated[Literal["checksum", "size", "none"], ANY_CASE] = "checksum"
    """What a download must match. What is republished always carries the true size and digest."""
    max_unknown_size: Annotated[Size, Field(gt=0)] = 4 * 2**30
    """A file whose size is not known in advance goes to the dead list once it grows past this."""
    duplicates: Annotated[Literal["drop", "keep"], ANY_CASE] = "drop"
    """`"keep"` takes every announcement, even of content that was delivered before."""
    duplicates_by: Annotated[Literal["path", "name", "content"], ANY_CASE] = "path"
    """The same content is a duplicate at the same path, under the same name anywhere, or under any name."""
    remember: Duration = 86_400
    """How long finished files are remembered, to tell duplicates and older versions."""
    give_up: Duration = 86_400
    """How long after its first failure an item goes to the dead list."""
    hooks: Annotated[tuple[AnyHook, ...], ONE_OR_MORE] = ()
    """Python to call, each as `"module:Class"`, or as a table with `use` or `sr3`, and `options`."""
    hook_timeout: Period = 300
    """The time limit of one call of a hook."""
    tasks: Annotated[tuple[Name | tuple[Name, ...], ...], ONE_OR_MORE] = ()
    """Tasks to run on each file, in order. Those of an inner list run in parallel."""
    send: Annotated[tuple[AnySend, ...], ONE_OR_MORE] = ()
    """Where each file is uploaded."""
    publish: Annotated[tuple[Publish, ...], ONE_OR_MORE] = ()
    """Where each file is announced onward."""
    discard: bool = False
    """Delete the local copy once every step has run on it. The origin's file is not touched."""
    keep_size: Annotated[Size, Field(gt=0), WITH_UNIT] | None = None
    """Delete the oldest files that pump has landed while together they are larger than this."""
    delete_at_origin: bool = False
    """Delete each watched or polled file once every step is done. `remember` is then 0 by default."""
    expect_every: Period | None = None
    """Raise an alarm when nothing has been received for this long."""
    batch: int = Field(100, ge=1, le=2000)
    """How many items each stage holds, and the broker's prefetch."""
    overflow: Annotated[Literal["broker", "journal"], ANY_CASE] | None = None
    """Where a backlog waits. Default: `"journal"` for MQTT, `anonymous` and masks of differing priority."""
    spool: int = Field(1_000_000, ge=1)
    """Intake stops while this many items are unfinished."""
    max_messages: int = Field(0, ge=0)
    """Admit this many items, and stop when each has finished or failed once. 0: no limit."""

    if TYPE_CHECKING:  # a table may be a dict, and a duration text, which the fields' own types would forbid

        def __init__(self, *, name: str, **keys: object) -> None: ...

    @cached_property
    def masks(self) -> tuple[Mask, ...]:
        """The masks with what they inherit, then one for the files that none of them matches."""
        accepting = self.accept_unmatched
        if accepting is None:
            accepting = not any(mask.accept for mask in self.mask)
        rest = Mask.model_validate({"accept" if accepting else "reject": ""})
        return tuple(mask.below(self) for mask in (*self.mask, rest))

    @property
    def shares_paths(self) -> bool:
        """Whether different files can have the same local path."""
        return bool(why_shared([mask for mask in self.masks if mask.accept]))

    @cached_property
    def roots(self) -> frozenset[Path]:
        """Every directory that the flow may write in."""
        roots = (mask.root for mask in self.masks if mask.accept and self.download)
        return frozenset(Path(root) for root in roots if root)

    @cached_property
    def has_keep(self) -> bool:
        """Whether `keep` or `keep_size` applies to any of its files."""
        return bool(self.keep_size) or any(mask.accept and mask.keep for mask in self.masks)

    @property
    def has_local_files(self) -> bool:
        """Whether each item has a `path`."""
        return self.download or (bool(self.source) and all(isinstance(s, WatchSettings) for s in self.source))

    @property
    def uses_watched_files(self) -> bool:
        """Whether its steps work on a watched directory's files where they are."""
        return not self.download and any(isinstance(source, WatchSettings) for source in self.source)

    def base_dir(self, publish: Publish) -> Path | None:
        """The directory that an output's `base_url` serves."""
        return publish.base_dir or (Path(self.root) if self.root else None)

    @model_validator(mode="after")
    def _moves_lose_nothing(self) -> Self:
        check_move(self)
        if self.delete_at_origin and "remember" not in self.model_fields_set:
            self.__dict__["remember"] = 0  # else a file that is put there again would stay, as a duplicate
        return self

    @model_validator(mode="after")
    def _keep_has_files(self) -> Self:
        if self.has_keep and (self.discard or not self.download):
            cause = "discard = true" if self.discard else "download = false"
            raise ValueError(f'"keep" and "keep_size" are for files that stay, and {cause} leaves none')
        return self

    @model_validator(mode="after")
    def _duplicates_lose_nothing(self) -> Self:
        if self.duplicates_by == "path":
            return self
        if self.duplicates == "keep":
            raise ValueError('"duplicates_by" does nothing with duplicates = "keep"')
        if self.delete_at_origin:
            raise ValueError(
                '"duplicates_by" would leave each duplicate at the origin, despite delete_at_origin'
            )
        if not self.operations.isdisjoint(("remove", "rename")):
            raise ValueError(
                '"duplicates_by" keeps one copy, which a removal could delete: '
                'leave "remove" and "rename" out of operations'
            )
        return self

    @model_validator(mode="after")
    def _every_file_has_a_place(self) -> Self:
        for number, mask in enumerate(self.masks, start=1):
            which = f"mask {number}" if number <= len(self.mask) else "files that no mask matches"
            if mask.accept and self.download and mask.directory is None:
                raise ValueError(f'"directory" is missing for {which}: set it, or set download = false')
            try:
                if mask.accept:
                    mask.require_fields(mask.groups)
            except ValueError as error:
                raise ValueError(f"{which}: {error}") from None
        return self

    @model_validator(mode="after")
    def _outputs_have_files(self) -> Self:
        if self.discard and not self.download:
            raise ValueError('"discard" needs download = true: it deletes only pump\'s own copy')
        if not self.download and any(mask.select or mask.unpack for mask in self.masks):
            raise ValueError('"select" and "unpack" need download = true')
        if self.send and not self.has_local_files:
            raise ValueError('"send" needs download = true, unless every source is a watched directory')
        for number, publish in enumerate(self.publish, start=1):
            if not (publish.base_url and self.download):
                continue
            if self.discard and not self.send:
                raise ValueError(f"publish {number}: base_url would announce files that discard deletes")
            base = self.base_dir(publish)
            for root in self.roots:
                if base is None or not root.is_relative_to(base):
                    raise ValueError(
                        f"publish {number}: files land in {root}, so base_dir must be that directory "
                        "or one above it: the one that base_url serves"
                    )
        return self

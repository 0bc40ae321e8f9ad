"""Tells apart WIS2 files that have one `data_id` in several datasets.

An item comes with the key of its centre and `data_id`. The dataset cannot simply be added to that, since
`metadata_id` is optional: a file may have it and its deletion not, and format 1 kept none.
"""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import msgspec

from pump.announcement.wnm import is_update
from pump.item import WorkItem, pack
from pump.journal.database import Row, Transaction, for_all, insert_all
from pump.journal.expiry import prune
from pump.routing.versions import Fingerprint, digest


class _DatasetFile(NamedTuple):
    """The file that a `data_id` names in one dataset."""

    key: bytes
    path: bytes  # a digest of the path that it was first announced with
    topic: bytes


_Files = dict[str, _DatasetFile]  # by a digest of `metadata_id`; "" for a file that came without one

T = TypeVar("T")


def assign_keys(
    transaction: Transaction, flow: str, items: Sequence[WorkItem], now: float, keep_until: float
) -> None:
    """Give each item that has a `data_id` the key of its file in its own dataset."""
    named = [(item.key, item) for item in items if item.key and item.announcement.data_id]
    if not named:
        return
    keys = list({key for key, _ in named})
    rows = for_all(transaction, "SELECT key, files FROM datasets WHERE key IN ({})", keys)
    known = _decoded(rows, _Files)
    # Versions under the bare key are of a file whose dataset has not been told.
    sql = "SELECT key, mark FROM versions WHERE key IN ({})"
    rows = for_all(transaction, sql, [key for key in keys if key not in known])
    untold = _decoded(rows, Fingerprint)
    for key, item in named:
        dataset = _dataset(item)
        if key in known:
            item.key = _key_among(known[key], key, dataset, item)
        elif not dataset:
            untold[key] = item.fingerprint
        else:
            is_new = key in untold and not _continues(untold[key], item)
            item.key = digest(key.hex(), dataset) if is_new else key
            known[key] = {dataset: _file(item.key, item)} | (
                {"": _DatasetFile(key, b"", b"")} if is_new else {}
            )
    insert_all(
        transaction,
        "INSERT INTO datasets (key, flow, files, keep_until) VALUES {}"
        " ON CONFLICT (key) DO UPDATE SET files = excluded.files, keep_until = excluded.keep_until",
        [(key, flow, pack(files), keep_until) for key, files in known.items()],
    )
    prune(transaction, "datasets", flow, now, len(named))


def _decoded(rows: Sequence[Row], shape: type[T]) -> dict[bytes, T]:
    """Return the rows' records by key. A damaged one counts as unknown."""
    records = {}
    for key, packed in rows:
        with contextlib.suppress(msgspec.DecodeError):
            records[key] = msgspec.msgpack.decode(packed, type=shape)
    return records


def _key_among(files: _Files, bare: bytes, dataset: str, item: WorkItem) -> bytes:
    """Return the key of the item's file, and add it to `files` if it is a new one."""
    new = _file(digest(bare.hex(), dataset), item)
    if not dataset:
        for alike in (
            [file for file in files.values() if file.path == new.path],
            [file for file in files.values() if file.topic == new.topic] if "" not in files else [],
            list(files.values()),
        ):
            if len(alike) == 1:
                return alike[0].key
    elif dataset not in files and "" in files and (is_update(item.announcement) or not item.is_file):
        files[dataset] = _file(files.pop("").key, item)
    return files.setdefault(dataset, new).key


def _continues(earlier: Fingerprint, item: WorkItem) -> bool:
    """Whether an item is a copy, an update or the deletion of a file whose dataset is not known."""
    if is_update(item.announcement) or not item.is_file:
        return True
    same_path = earlier.home is not None and earlier.home[1] == item.location
    return same_path or earlier.same_content(item.fingerprint)


def _file(key: bytes, item: WorkItem) -> _DatasetFile:
    topic = item.announcement.topic[1:]  # after `origin` or `cache`
    return _DatasetFile(key, digest(item.rel_path), digest(*topic))


def _dataset(item: WorkItem) -> str:
    match item.announcement.extra:
        case {"properties": {"metadata_id": str(dataset)}}:
            return digest(dataset).hex() if dataset else ""
    return ""

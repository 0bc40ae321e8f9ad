import os

import pytest

from pump.config.endpoint import Endpoint
from pump.errors import PermanentError, TransientError
from pump.routing.origins import Trust, UrlPolicy
from pump.testing.contracts.transfers import fetch
from pump.transfer import local
from tests.transfer.support import chunks


@pytest.fixture
def inside(tmp_path):
    for name in ("inside", "outside"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "a").write_text(name)
    return tmp_path / "inside"


def only(directory):
    return UrlPolicy(Trust.PRIVATE, (Endpoint.parse(directory.as_uri()),))


async def test_a_link_may_lead_anywhere_within_the_origins_and_nowhere_else(inside, connect):
    for name, to in {"near": "a", "file": "../outside/a", "directory": "../outside"}.items():
        (inside / name).symlink_to(to)
    assert await fetch(connect(), f"{inside.as_uri()}/near", policy=only(inside)) == b"inside"
    for path in ("file", "directory/a"):
        with pytest.raises(PermanentError, match="leads out"):
            await fetch(connect(), f"{inside.as_uri()}/{path}", policy=only(inside))


async def test_an_origin_may_itself_be_a_link(inside, connect):
    (alias := inside.with_name("alias")).symlink_to(inside)
    assert await fetch(connect(), f"{alias.as_uri()}/a", policy=only(alias)) == b"inside"


async def test_a_link_put_in_place_after_the_check_is_not_followed(inside, connect, monkeypatch):
    (inside / "d").symlink_to("../outside")
    monkeypatch.setattr(local, "_real", lambda endpoint: endpoint)
    with pytest.raises(TransientError):
        await fetch(connect(), f"{inside.as_uri()}/d/a", policy=only(inside))


async def test_only_regular_files_on_this_machine_are_read(inside, connect):
    os.mkfifo(inside / "pipe")
    for url in (
        f"{inside.as_uri()}/pipe",
        f"{inside.as_uri()}/a%00",
        f"file://elsewhere{inside}/a",
        "file:a",
    ):
        with pytest.raises(PermanentError):
            await fetch(connect(), url)


async def test_an_upload_is_synced_before_its_rename_and_so_are_its_directories(inside, connect, monkeypatch):
    steps = []
    replace = os.replace
    monkeypatch.setattr(os, "fsync", lambda descriptor: steps.append(os.fstat(descriptor).st_ino))
    monkeypatch.setattr(os, "replace", lambda *paths: (steps.append("rename"), replace(*paths)))
    target = inside / "new/b"
    await connect().get(Endpoint("file")).upload(target.as_uri(), chunks(b"b"), mtime=None)
    assert steps == [inside.stat().st_ino, target.stat().st_ino, "rename", target.parent.stat().st_ino]

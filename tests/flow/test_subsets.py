"""`select`: only the chosen GRIB messages land, whole and from one version of the file."""

import asyncio
import hashlib
import os
import re

import pytest
from aiohttp import web

from pump import Announcement, Kind
from pump.announcement import Checksum
from pump.config.flow import Flow
from pump.flow.download import spans, subsets
from pump.journal.items.admin import Selection
from pump.service.commands.retries import revive_items
from pump.service.control import run_command
from tests.servers.base import HOST
from tests.servers.nginx import Nginx
from tests.support.grib import ecmwf_file, levels, wgrib2_file

FIELDS = ["PRMSL:sea", "TMP:850 mb", "TMP:2 m", "RH:2 m", ("UGRD:10 m", "VGRD:10 m"), "VIS:sfc", "APCP:sfc"]


async def fetch(world, url, select, kind=Kind.DELIVERED, top=None, **flow):
    """Announce one URL, and return the first event of this kind."""
    world.events.clear()
    async with world.pump(select=select, mirror=False, top=top, **{"origins": ()} | flow) as pump:
        await pump.announce(url)
        return (await world.until(kind))[0]


def landed(world):
    return {file.name: file.read_bytes() for file in world.data.glob("*")}


@pytest.mark.parametrize("directive", ["", "max_ranges 1;"], ids=["several", "single"])
async def test_neighbours_are_merged_and_nothing_else_is_fetched(world, stack, directive):
    nginx = stack.enter_context(Nginx(directive))
    files = [wgrib2_file(nginx.directory / f"f{n}", FIELDS, seed=n) for n in range(5)]
    async with world.pump(select=[":(PRMSL|TMP:2 m|RH):", ":VIS:"], origins=()) as pump:
        await pump.announce(*(f"{nginx.url}f{n}" for n in range(5)))
        await world.until(count=5)
    wanted = ["PRMSL:sea", "TMP:2 m", "RH:2 m", "VIS:sfc"]
    assert landed(world) == {f"f{n}": b"".join(map(file.get, wanted)) for n, file in enumerate(files)}
    assert levels(world.data / "f0") == [0, 2, 3, 5]
    assert not world.of_kind(Kind.RETRY)
    answers = [each.status for each in nginx.requests() if each.range]
    # VIS touches the last message, whose start is always read. Only one request tries several in vain.
    assert (answers.count(206), answers.count(200)) == ((15, 1) if directive else (5, 0))


@pytest.mark.parametrize(
    ("select", "wanted"),
    [
        (":UGRD:", [4, 4]),
        ([":VGRD:", ":UGRD:", ":TMP:850"], [1, 4, 4]),
        (":APCP:", [6]),
        ([":APCP:", ":VIS:"], [5, 6]),
        (":", [0, 1, 2, 3, 4, 4, 5, 6]),
    ],
)
@pytest.mark.parametrize("scheme", ["http", "file", "ftp"])
async def test_sub_messages_and_the_last_record_come_whole(world, request, scheme, select, wanted):
    if scheme == "file":
        directory, url, keys = world.feed.directory, world.feed.base_url, {"origins": world.feed.base_url}
    else:
        server = request.getfixturevalue("nginx" if scheme == "http" else "vsftpd")
        directory, url, keys = server.directory, server.url, {}
        if scheme == "ftp":
            keys = {"top": {"remote": {"url": server.login_url, "password": server.password}}}
    messages = list(dict.fromkeys(wgrib2_file(directory / "f", FIELDS).values()))
    await fetch(world, url + "f", select, **keys)
    assert landed(world) == {"f": b"".join(messages[n] for n in dict.fromkeys(wanted))}
    assert levels(world.data / "f") == wanted


async def test_large_subsets_are_shared_among_requests(world, nginx, monkeypatch):
    monkeypatch.setattr(spans, "PER_REQUEST", 100_000)
    file = wgrib2_file(nginx.directory / "f", FIELDS, points=150_000)
    await fetch(world, nginx.url + "f", [":TMP:", ":APCP:"])
    assert landed(world) == {"f": file["TMP:850 mb"] + file["TMP:2 m"] + file["APCP:sfc"]}
    assert max(each.sent for each in nginx.requests()) < 101_000


@pytest.mark.parametrize("select", [[":2t:", ":t:850:pl:"], ['"param": "2t"', '"levelist": "850"']])
async def test_ecmwfs_index_is_found_and_read(world, nginx, select):
    file = ecmwf_file(nginx.directory / "6h.grib2", ["t:500", "2t", "msl", "t:850"])
    await fetch(world, nginx.url + "6h.grib2?key=1", select)
    assert landed(world) == {"6h.grib2": file["2t"] + file["t:850"]}
    assert "/6h.index?key=1" in [each.uri for each in nginx.requests()]


async def test_an_index_may_have_another_name_and_be_saved_by_windows(world, nginx):
    file = wgrib2_file(nginx.directory / "f.grb2", FIELDS)
    lines = (nginx.directory / "f.grb2.idx").read_text().replace(":\n", "\r\n")
    (nginx.directory / "f.inv").write_text(f"\ufeff{lines}\r\n")
    await fetch(world, nginx.url + "f.grb2", ":RH:2 m:anl:", index="{stem}.inv")
    assert landed(world) == {"f.grb2": file["RH:2 m"]}


def _rewrite(file, change):
    file.write_bytes(change(file.read_bytes()))


DAMAGE = {
    "rewritten": lambda f, index: (wgrib2_file(f, FIELDS, seed=9), f.with_name("f.idx").write_bytes(index)),
    "cut": lambda f, index: _rewrite(f, lambda content: content[:-2000]),
    "one message more": lambda f, index: _rewrite(f, lambda content: content * 2),
    "no end mark": lambda f, index: _rewrite(f, lambda content: content.replace(b"7777", b"0000")),
    "half an index": lambda f, index: f.with_name("f.idx").write_bytes(b"\n".join(index.split(b"\n")[:2])),
    "a line less": lambda f, index: f.with_name("f.idx").write_bytes(re.sub(rb"\n4:.*", b"", index)),
    "a page as index": lambda f, index: f.with_name("f.idx").write_text("<html>Log in</html>"),
    "an empty index": lambda f, index: f.with_name("f.idx").write_text(""),
    "no index": lambda f, index: f.with_name("f.idx").unlink(),
    "no file": lambda f, index: f.unlink(),
}


@pytest.mark.parametrize("damage", DAMAGE)
async def test_nothing_lands_until_index_and_file_agree(world, nginx, damage):
    file = nginx.directory / "f"
    wgrib2_file(file, FIELDS)
    DAMAGE[damage](file, file.with_name("f.idx").read_bytes())
    async with world.pump(select=":TMP:", origins=()) as pump:
        await pump.announce(nginx.url + "f")
        assert re.search("index|404", (await world.until(Kind.RETRY, 2))[0].detail)
        assert not (world.data / "f").exists()
        good = wgrib2_file(file, FIELDS, seed=1)
        await world.until()
    assert landed(world) == {"f": good["TMP:850 mb"] + good["TMP:2 m"]}


async def test_a_server_that_ignores_ranges_lands_nothing(world, stack):
    nginx = stack.enter_context(Nginx("max_ranges 0;"))
    wgrib2_file(nginx.directory / "f", FIELDS)
    event = await fetch(world, nginx.url + "f", ":TMP:", Kind.RETRY)
    assert "does not give byte ranges, which select needs" in event.detail
    assert not landed(world)


async def test_a_pattern_that_matches_nothing_is_dead_until_it_is_mended(world, nginx):
    file = wgrib2_file(nginx.directory / "f", FIELDS)
    announcement = Announcement.from_url(nginx.url + "f")
    event = await fetch(world, announcement, [":RH:", ":TEMP:"], Kind.DEAD)
    assert f"nothing in {nginx.url}f.idx matches ':TEMP:'" in event.detail
    assert not landed(world)
    async with world.pump(select=":RH:", origins=()) as pump:
        await run_command(pump.settings, revive_items, selection=Selection())
        await world.until()
    assert landed(world) == {"f": file["RH:2 m"]}


async def test_an_index_past_the_limit_is_refused(world, nginx):
    with (nginx.directory / "f.idx").open("wb") as index:
        index.truncate(subsets.MAX_INDEX + 1)
    assert "larger than the limit" in (await fetch(world, nginx.url + "f", ":RH:", Kind.DEAD)).detail


@pytest.fixture
async def odd_server():
    """Serves `directory` by single ranges. The test gives `answer`, which makes the response to each."""

    class Server:
        count = 0

    async def handle(request):
        content = (server.directory / request.path[1:]).read_bytes()
        found = re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("Range", ""))
        if not found:
            return web.Response(body=content)
        server.count += 1
        headers = {"Content-Range": f"bytes {found[1]}-{found[2]}/{len(content)}", "ETag": '"a"'}
        body = content[int(found[1]) : int(found[2]) + 1]
        return await server.answer(request, server.count, headers, body)

    server, runner = Server(), web.ServerRunner(web.Server(handle))
    await runner.setup()
    await web.TCPSite(runner, HOST, 0).start()
    server.url = f"http://{HOST}:{runner.addresses[0][1]}/"
    yield server
    await runner.cleanup()


async def test_ranges_of_two_versions_are_never_joined(world, odd_server):
    async def answer(request, number, headers, body):
        return web.Response(status=206, body=body, headers=headers | {"ETag": f'"{number}"'})

    odd_server.directory, odd_server.answer = world.feed.directory, answer
    wgrib2_file(odd_server.directory / "f", FIELDS)
    event = await fetch(world, odd_server.url + "f", [":PRMSL:", ":RH:"], Kind.RETRY)
    assert "changed while it was being read" in event.detail
    assert not landed(world)


async def test_a_server_with_a_limit_on_connections_gives_each_subset_at_one_try(world, odd_server):
    running = set()

    async def answer(request, number, headers, body):
        if len(running) >= 3:
            return web.Response(status=503)
        running.add(number)
        await asyncio.sleep(0.02)
        running.remove(number)
        return web.Response(status=206, body=body, headers=headers)

    odd_server.directory, odd_server.answer = world.feed.directory, answer
    file = wgrib2_file(odd_server.directory / "f", [f"V{n % 2}:{n}" for n in range(40)])
    await fetch(world, odd_server.url + "f", ":V0:")
    assert landed(world) == {"f": b"".join(list(file.values())[::2])}
    assert not world.of_kind(Kind.RETRY)


async def test_a_range_that_is_cut_is_fetched_again(world, odd_server):
    async def answer(request, number, headers, body):
        response = web.StreamResponse(status=206, headers=headers | {"Content-Length": str(len(body))})
        await response.prepare(request)
        await response.write(body[: len(body) // 2] if number in (2, 5) else body)
        if number in (2, 5):
            request.transport.close()
        return response

    odd_server.directory, odd_server.answer = world.feed.directory, answer
    file = wgrib2_file(odd_server.directory / "f", FIELDS)
    await fetch(world, odd_server.url + "f", [":PRMSL:", ":RH:", ":APCP:"])
    assert landed(world) == {"f": file["PRMSL:sea"] + file["RH:2 m"] + file["APCP:sfc"]}


async def test_a_file_from_this_very_second_is_read_again_once_it_has_a_version(world, nginx):
    file = wgrib2_file(nginx.directory / "f", FIELDS)
    async with world.pump(select=":APCP:", origins=()) as pump:
        os.utime(nginx.directory / "f")
        await pump.announce(nginx.url + "f")
        await world.until()
    assert landed(world) == {"f": file["APCP:sfc"]}


async def test_the_selection_is_part_of_the_version_and_what_is_republished_is_true(world, nginx):
    file = wgrib2_file(nginx.directory / "f", FIELDS)
    whole = (nginx.directory / "f").read_bytes()
    checksum = Checksum("sha512", hashlib.sha512(whole).digest())
    news = Announcement(base_url=nginx.url, rel_path="f", size=len(whole), checksum=checksum, data_id="id")
    onward = [world.output | {"format": "wnm", "topic": "a.b"}, {"url": world.output["url"]}]
    for select, content in ([], whole), (":RH:", file["RH:2 m"]), (":VIS:", file["VIS:sfc"]), ([], whole):
        world.downstream.messages.clear()
        await fetch(world, news, select, publish=onward)
        assert landed(world) == {"f": content}
        told = {each.base_url.startswith(nginx.url): each for each in world.republished()}
        assert (told[True].size, told[True].checksum) == (len(whole), checksum)
        assert (told[False].size, told[False].checksum.digest) == (
            len(content),
            hashlib.sha512(content).digest(),
        )
        assert told[False].data_id == ("f" if select else "id")
        await fetch(world, news, select, Kind.DUPLICATE, publish=onward)


async def test_an_index_does_not_land_beside_a_subset(world, nginx):
    assert "an index" in (await fetch(world, nginx.url + "f.idx", ":RH:", Kind.SKIPPED)).detail


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"select": "*TMP"}, "not a regular expression"),
        ({"select": "a", "index": ".idx"}, "expected a URL"),
        ({"select": "a", "index": "{path}.idx"}, "unknown field"),
        ({"select": "a", "download": False}, "need download = true"),
    ],
)
def test_bad_settings_are_refused(keys, cause):
    with pytest.raises(ValueError, match=cause):
        Flow(name="f", directory="data", **keys)

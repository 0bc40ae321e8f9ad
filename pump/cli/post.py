"""`pump post`."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import AsyncExitStack
from pathlib import Path

import click

from pump.announcement import Announcement, validate
from pump.cli.common import flow_option, settings_argument
from pump.config.quantities import format_count
from pump.config.remote import Remotes
from pump.config.settings import Settings
from pump.errors import PermanentError, PumpError, SettingsError
from pump.flow.steps.publish import PublishOutput
from pump.item import LOCAL, DownloadUrl, WorkItem
from pump.routing.masks import TEMPORARY_PREFIX
from pump.routing.origins import Trust

AT_ONCE = 50


@click.command()
@settings_argument
@click.argument(
    "paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path)
)
@flow_option
def post(settings: Settings, paths: tuple[Path, ...], flow: str | None) -> None:
    """Announce local files, or all that are below a directory.

    Each goes to every [[flow.publish]] whose base_dir holds it and that has a base_url.
    """
    remotes = Remotes(settings.remote)
    outputs = [
        (base_dir, publish.base_url, PublishOutput(publish, each, remotes))
        for each in ([settings.find_flow(flow)] if flow else settings.flow)
        for publish in each.publish
        if publish.base_url and (base_dir := each.base_dir(publish))
    ]
    if not outputs:
        raise SettingsError(f"{settings.file}: posting needs a [[flow.publish]] with base_url and base_dir")
    files = list(dict.fromkeys(file for path in paths for file in _files(Path(os.path.abspath(path)))))
    posts = []
    for file in files:
        found = [
            (_item(file, base, url), output) for base, url, output in outputs if file.is_relative_to(base)
        ]
        if not found:
            raise PumpError(
                f"{file} is not in {' or '.join(sorted({str(o[0]) for o in outputs}))}: nothing was posted"
            )
        posts += found
    asyncio.run(_publish(posts, [output for _, _, output in outputs]))
    click.echo(f"{format_count(len(files), 'file')} announced.")


def _files(path: Path) -> Iterator[Path]:
    def fail(error: OSError) -> None:
        raise PumpError(f"cannot list {error.filename}: {error.strerror}")

    if not path.is_dir():
        yield path
        return
    for directory, _, names in sorted(os.walk(path, onerror=fail)):
        files = (Path(directory, name) for name in sorted(names) if not name.startswith(TEMPORARY_PREFIX))
        yield from filter(Path.is_file, files)


def _item(file: Path, base_dir: Path, base_url: str) -> WorkItem:
    announcement = Announcement(base_url=base_url, rel_path=str(file.relative_to(base_dir)))
    try:
        validate(announcement)
    except PermanentError as error:
        raise PumpError(f"{file}: {error}: nothing was posted") from None
    return WorkItem(
        flow="",
        announcement=announcement,
        link=DownloadUrl(announcement.url, LOCAL, Trust.OWN),
        location=str(file),
    )


async def _publish(posts: list[tuple[WorkItem, PublishOutput]], outputs: list[PublishOutput]) -> None:
    async with AsyncExitStack() as stack:
        for output in outputs:
            stack.push_async_callback(output.close)
        for start in range(0, len(posts), AT_ONCE):
            some = posts[start : start + AT_ONCE]
            results = await asyncio.gather(
                *(output.deliver(item) for item, output in some), return_exceptions=True
            )
            for (item, _), error in zip(some, results, strict=True):
                if isinstance(error, PumpError | OSError):
                    raise PumpError(f"{item.location} was not announced, nor perhaps those after it: {error}")
                if error:
                    raise error

"""`pump backfill`."""

import asyncio
from datetime import datetime

import click

from pump.cli.common import settings_argument
from pump.cli.tasks import key_argument
from pump.config.settings import Settings
from pump.config.triggers import Key
from pump.errors import PumpError
from pump.service.stand_in.backfill import Backfill
from pump.service.stand_in.waiter import Waiter, whole_pump

_DATE = click.DateTime(["%Y-%m-%d", "%Y%m%d"])


@click.command()
@settings_argument
@click.argument("name")
@key_argument
@click.option("--from", "first", type=_DATE, metavar="DATE", required=True, help="The first day.")
@click.option("--until", "last", type=_DATE, metavar="DATE", required=True, help="The last day.")
@click.option("--again", is_flag=True, help="Also rerun the keys of a task or set that are done.")
def backfill(settings: Settings, name: str, key: Key, first: datetime, last: datetime, again: bool) -> None:
    """Make up for past days of a flow's schedule, a set or a task: in order, each after the one before.

    FIELD=VALUE gives key fields that no schedule does, as in run=00,12.
    """
    work = Backfill(settings, name, first.date(), last.date(), key, again=again)

    async def with_a_pump() -> None:
        waiter = Waiter(settings)
        async with waiter.standing_in(whole_pump):
            await work.run(waiter.ask, click.echo)

    try:
        asyncio.run(with_a_pump())
    except KeyboardInterrupt:
        raise PumpError("\nWhat was begun stays in the journal. Run this again to go on") from None

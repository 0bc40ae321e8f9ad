"""The demo's hooks."""

import json
from datetime import UTC, datetime

from pump import Item, PermanentError, Reject


class Thermometer:
    """Reads each observation, and declines those of a broken sensor."""

    def after_work(self, item: Item) -> None:
        if item.path and item.path.suffix == ".json" and json.loads(item.path.read_bytes())["celsius"] < -99:
            raise Reject("the sensor is broken")


class Archive:
    """Fails once on a few of today's files, so that the console has dead items to retry."""

    def __init__(self) -> None:
        today = f"{datetime.now(UTC):%Y%m%d}"
        self._to_fail = {f"{today}_Québec_{hour}.nc" for hour in ("06", "09", "12")}

    def after_work(self, item: Item) -> None:
        if item.path and item.path.name in self._to_fail:
            self._to_fail.remove(item.path.name)
            raise PermanentError("the archive was closed for repairs; it is open again")

"""The demo's hook."""

import json

from pump import Item, Reject


class Thermometer:
    """Reads each observation, and declines those of a broken sensor."""

    def after_work(self, item: Item) -> None:
        if item.path and item.path.suffix == ".json" and json.loads(item.path.read_bytes())["celsius"] < -99:
            raise Reject("the sensor is broken")

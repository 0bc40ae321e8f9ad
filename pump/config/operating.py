"""Settings for those who run pump."""

from pump.config.types import Model, Period


class OperatingSettings(Model):
    """The top-level keys that concern logs, history and monitoring."""

    housekeeping: Period = 300
    """How often each flow logs its counts, rate and lag, and calls `on_housekeeping`."""

"""Events as log records: one line each, on the logger "pump.events"."""

import functools
import logging
import time

from pump.errors import printable
from pump.events import Event, Kind
from pump.processes.last_line import with_last_line

logging.getLogger("pump").addHandler(logging.NullHandler())
logger = logging.getLogger("pump.events")

LEVELS = (
    dict.fromkeys(Kind, logging.INFO)
    | dict.fromkeys((Kind.ACCEPTED, Kind.REJECTED, Kind.SKIPPED, Kind.DUPLICATE, Kind.STALE), logging.DEBUG)
    | dict.fromkeys((Kind.LANDED, Kind.STEP_DONE, Kind.PASSED_BY), logging.DEBUG)
    | dict.fromkeys(
        (
            Kind.RETRY,
            Kind.DISCONNECTED,
            Kind.QUEUE_LOST,
            Kind.ORIGIN_PAUSED,
            Kind.OUTAGE,
            Kind.JOB_RETRY,
            Kind.SET_EXPIRED,
        ),
        logging.WARNING,
    )
    | dict.fromkeys(
        (Kind.REFUSED, Kind.DEAD, Kind.JOURNAL_FAILED, Kind.HOOK_FAILED, Kind.JOB_DEAD, Kind.ALARM),
        logging.ERROR,
    )
)
_WORDS = {kind: kind.replace("_", " ") for kind in Kind} | {Kind.OUTAGE: "away:", Kind.OUTAGE_OVER: "back:"}


def timestamp(seconds: float) -> str:
    """ISO 8601 in UTC, to the millisecond."""
    return f"{_second(int(seconds))}.{int(seconds % 1 * 1000):03}Z"


@functools.lru_cache(maxsize=4)
def _second(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))


def describe(event: Event) -> str:
    """One line, whatever a feed has put into the event."""
    text = f"{event.flow or 'pump'}: {_WORDS[event.kind]}"
    if subject := event.path if event.kind is Kind.DELETED else event.subject:
        text += f" {subject}"
    discarded = event.kind is Kind.DELIVERED and event.detail  # which then tells where the file went
    if event.path and event.kind in (Kind.DELIVERED, Kind.LANDED, Kind.ACCEPTED) and not discarded:
        text += f" -> {event.path}"
    if event.step:
        text += f" [{event.step}]"
    if event.kind is Kind.RETRY:
        text += f" after attempt {event.attempts}"
    return printable(f"{text}: {with_last_line(event.detail, event.last_line)}" if event.detail else text)


def log(event: Event) -> None:
    if logger.isEnabledFor(level := LEVELS[event.kind]):
        # Made directly, which spares a walk up the stack for each file.
        logger.handle(
            logger.makeRecord(logger.name, level, "", 0, describe(event), (), None, extra={"event": event})
        )

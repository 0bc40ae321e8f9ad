"""Where the log of `pump run` goes. Lines are made and written on threads, so that no flow waits for them."""

import contextlib
import json
import logging
import logging.handlers
import os
import select
import threading
from collections import deque
from collections.abc import Callable, Iterator

import msgspec

from pump.config.endpoint import hide_secrets
from pump.config.operating import OperatingSettings
from pump.errors import PumpError, printable
from pump.events import Event, Events, Kind
from pump.monitor.log import LEVELS, describe, logger, timestamp

INTERVAL = 0.05
MOST_WAITING = 20_000  # lines, for a reader that has stopped reading
AT_ONCE = 2000
LAST_WAIT = 1.0  # at the exit, for a reader that takes nothing
_ECHOING = ("aio_pika", "aiormq")  # pump reports their troubles itself, under the broker's true name
_CHATTY = ("aiohttp", "asyncssh", "aioftp", "watchfiles", "psycopg", "asyncio")

Entry = Event | logging.LogRecord
Line = Entry | str  # an instance's line is text already


def as_text(entry: Entry) -> str:
    if isinstance(entry, Event):
        return f"{timestamp(entry.time)} {logging.getLevelName(LEVELS[entry.kind])} {describe(entry)}"
    line = f"{timestamp(entry.created)} {entry.levelname} {printable(f'{entry.name}: {entry.msg}')}"
    return line + "".join(f"\n    | {printable(each)}" for each in (entry.exc_text or "").splitlines())


def as_json(entry: Entry) -> str:
    if isinstance(entry, Event):
        fields = {
            key: value for key, value in msgspec.structs.asdict(entry).items() if value and key != "record"
        }
        when, level, message = entry.time, logging.getLevelName(LEVELS[entry.kind]), describe(entry)
    else:
        fields = {"logger": entry.name} | ({"traceback": entry.exc_text} if entry.exc_text else {})
        when, level, message = entry.created, entry.levelname, entry.msg
    fields.pop("time", None)
    return json.dumps({"time": timestamp(when), "level": level.lower(), "message": message} | fields)


class _Writer:
    """Writes the log's lines to one destination."""

    def __init__(self, write: Callable[[str], object], render: Callable[[Line], str], at_once: int) -> None:
        self._at_once = at_once
        self._write = write
        self._render = render
        self._waiting: deque[Line] = deque()
        self._dropped = self._owned_up = 0
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._serve, name="pump log", daemon=True)
        self._thread.start()

    def put(self, entry: Line) -> None:
        if len(self._waiting) < MOST_WAITING:
            self._waiting.append(entry)
        else:
            self._dropped += 1

    def close(self) -> None:
        """Wait for as long as lines are being taken."""
        self._closing.set()
        left = None
        while self._thread.is_alive() and left != len(self._waiting):
            left = len(self._waiting)
            self._thread.join(LAST_WAIT)

    def _serve(self) -> None:
        closing = False
        while not closing:
            closing = self._closing.wait(INTERVAL)
            while self._waiting:
                entries = [self._waiting.popleft() for _ in range(min(self._at_once, len(self._waiting)))]
                if lost := self._dropped - self._owned_up:
                    self._owned_up += lost
                    detail = f"{lost:,} lines were dropped, because the log was not taken fast enough"
                    entries.append(Event(Kind.ALARM, subject="log", detail=detail))
                with contextlib.suppress(OSError):  # there is nowhere left to complain
                    self._write("\n".join(map(self._render, entries)))


class Log(logging.Handler):
    """The log of `pump run`. Takes pump's events directly, and everything else through `logging`."""

    def __init__(self, settings: OperatingSettings, verbose: bool) -> None:
        super().__init__()
        self._verbose = verbose
        self._writers: list[_Writer] = []
        self.follow(settings)

    def follow(self, settings: OperatingSettings) -> None:
        level = logging.DEBUG if self._verbose else logging.getLevelNamesMapping()[settings.log_level.upper()]
        self._kinds = frozenset(kind for kind in Kind if LEVELS[kind] >= level)
        self._render = as_json if settings.log_format == "json" else as_text
        logging.root.setLevel(level)
        for name in _CHATTY:
            logging.getLogger(name).setLevel(max(level, logging.WARNING))
        for name in _ECHOING:
            logging.getLogger(name).setLevel(logging.CRITICAL)

    def add(self, write: Callable[[str], object], at_once: int = AT_ONCE) -> _Writer:
        self._writers.append(
            _Writer(write, lambda line: line if isinstance(line, str) else self._render(line), at_once)
        )
        return self._writers[-1]

    def note(self, event: Event) -> None:
        if event.kind in self._kinds:
            for writer in self._writers:
                writer.put(event)

    def copy(self, line: str) -> None:
        for writer in self._writers:
            writer.put(line)

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self.format(record)  # now, since its arguments may change
        except Exception:
            return self.handleError(record)
        texts = {"msg": hide_secrets(record.message), "exc_text": hide_secrets(record.exc_text or "")}
        entry = logging.makeLogRecord(vars(record) | texts | {"args": None, "exc_info": None})
        for writer in self._writers:
            writer.put(entry)
        return None


def configure(verbose: bool) -> None:
    """For a command that does a little work in the foreground: plain lines, as they come."""
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("pump").setLevel(logging.DEBUG if verbose else logging.INFO)


@contextlib.contextmanager
def writing(
    settings: OperatingSettings, events: Events, *, verbose: bool = False, instance: int = 0
) -> Iterator[Log]:
    """Every line has been written when the block ends."""
    with contextlib.ExitStack() as stack:
        stack.callback(logging.root.setLevel, logging.root.level)
        log = Log(settings, verbose)
        if settings.log_file and not instance:  # the supervisor writes it for all
            file = stack.enter_context(contextlib.closing(_rotating(settings)))
            at_once = min(AT_ONCE, 1 + settings.log_file_size // 10_000)  # a file is rotated between writes
            stack.callback(
                log.add(lambda text: file.emit(logging.makeLogRecord({"msg": text})), at_once).close
            )
        stack.callback(log.add(_to_stderr).close)
        logging.root.addHandler(log)
        stack.callback(logging.root.removeHandler, log)
        logger.disabled = True  # a LogRecord for each file would cost several times what its line does
        stack.callback(setattr, logger, "disabled", False)
        stack.enter_context(events.listening(log.note))
        yield log


def _rotating(settings: OperatingSettings) -> logging.Handler:
    assert settings.log_file
    try:
        settings.log_file.parent.mkdir(parents=True, exist_ok=True)
        return logging.handlers.RotatingFileHandler(
            settings.log_file, "a", settings.log_file_size, settings.log_file_count, "utf-8"
        )
    except OSError as error:
        raise PumpError(f"cannot write the log_file {settings.log_file}: {error.strerror}") from None


def _to_stderr(text: str) -> None:
    """Not through sys.stderr, whose lock a blocked thread would still hold at the exit."""
    data = memoryview(f"{text}\n".encode())
    while data:
        try:
            data = data[os.write(2, data) :]
        except BlockingIOError:
            select.select([], [2], [])

"""When an origin is paused as a whole, and when it is well again. It is told the time."""

from dataclasses import dataclass, field

SILENCE_TIMEOUT = 2.0
PROBE_INTERVAL = 2.0
SERVER_ERRORS = 3


@dataclass
class OriginBreaker:
    """The circuit breaker of one origin: whether it is down, and when to probe it next."""

    error: str = ""  # why it is paused
    paused_at: float = 0.0
    silent: bool = False  # whether saying nothing is all that it has done wrong
    next_probe: float = 0.0
    retry_at: float = 0.0  # it has asked to be left alone until then
    open_requests: int = 0
    heard_at: float = 0.0
    _failing_urls: set[str] = field(default_factory=set)

    def ask(self, now: float) -> None:
        if not self.open_requests:
            self.heard_at = now
        self.open_requests += 1

    def stop_asking(self) -> None:
        self.open_requests -= 1

    def on_response(self, now: float, asked_at: float, *, healthy: bool = True) -> None:
        """Bytes or an answer came. After a refusal, those of a request from before it prove nothing."""
        self.heard_at = now
        if self.silent or (healthy and asked_at >= max(self.paused_at, self.retry_at)):
            self.error, self.silent = "", False
            self._failing_urls.clear()

    def check_silence(self, now: float) -> None:
        if self.open_requests and not self.error and now - self.heard_at >= SILENCE_TIMEOUT:
            self._pause(f"it has sent nothing for {SILENCE_TIMEOUT:.0f} s", now)
            self.silent = True

    def refuse(self, cause: str, now: float, retry_after: float | None = None) -> None:
        self._pause(cause, now)
        if retry_after:
            self.retry_at = max(self.retry_at, now + retry_after)
        self.next_probe = max(self.next_probe, self.retry_at)

    def on_server_error(self, url: str, cause: str, now: float) -> None:
        """One file's 5xx is that file's problem. Several in a row are the server's."""
        self.heard_at = now
        if len(self._failing_urls) < SERVER_ERRORS:
            self._failing_urls.add(url)
        if len(self._failing_urls) >= SERVER_ERRORS or self.error:
            self._pause(cause, now)

    def take_probe(self, now: float) -> bool:
        """Whether it is time to try one item."""
        if now < self.next_probe:
            return False
        self.next_probe = now + PROBE_INTERVAL
        return True

    def _pause(self, cause: str, now: float) -> None:
        if not self.error:
            self.paused_at, self.next_probe = now, now + PROBE_INTERVAL / 2
        self.error, self.silent = cause, False

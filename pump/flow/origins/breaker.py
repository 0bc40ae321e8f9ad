"""When an origin is paused as a whole, and when it is well again. It is told the time."""

from dataclasses import dataclass, field

SILENCE_TIMEOUT = 10.0  # or longer, if the origin has been slow to answer before
PROBE_INTERVAL = 2.0
SERVER_ERRORS = 3
QUICK_PROBES = 8  # after server errors, so many come sooner
QUICK_PROBE_INTERVAL = 0.5
# Once a good file has followed bad ones, it takes a much longer run to pause the origin again.
TOLERATED_ERRORS = 2000
TOLERANT_FOR = 60.0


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
    may_be_files: bool = False  # whether server errors are all that it has done wrong
    probes: int = 0  # since it was paused
    _slowest_answer: float = 0.0
    _tolerant_until: float = 0.0
    _failing_urls: set[str] = field(default_factory=set)

    def ask(self, now: float) -> None:
        if not self.open_requests:
            self.heard_at = now
        self.open_requests += 1

    def stop_asking(self) -> None:
        self.open_requests -= 1

    def on_response(self, now: float, asked_at: float, *, healthy: bool = True) -> None:
        """Bytes or an answer came. After a refusal, those of a request from before it prove nothing."""
        if now - self.heard_at > self._slowest_answer:
            self._slowest_answer = max(self._slowest_answer, now - max(self.heard_at, asked_at))
        self.heard_at = now
        if not (self.error or self._failing_urls):
            return
        if self.silent or (healthy and asked_at >= max(self.paused_at, self.retry_at)):
            if self.may_be_files:
                self._tolerant_until = now + TOLERANT_FOR
            self.error, self.silent, self.may_be_files = "", False, False
            self._failing_urls.clear()

    def silent_for(self, now: float) -> float:
        """For how long it has been asked and sent nothing, beyond what it has been known to take."""
        return now - self.heard_at - 2 * self._slowest_answer if self.open_requests else 0.0

    def check_silence(self, now: float) -> None:
        if not self.error and self.silent_for(now) >= SILENCE_TIMEOUT:
            self._pause(f"it has sent nothing for {now - self.heard_at:.0f} s", now)
            self.silent = True

    def refuse(self, cause: str, now: float, retry_after: float | None = None) -> None:
        self._pause(cause, now)
        if retry_after:
            self.retry_at = max(self.retry_at, now + retry_after)
        self.next_probe = max(self.next_probe, self.retry_at)

    def on_server_error(self, url: str, cause: str, now: float) -> None:
        """One file's 5xx is that file's problem. Several in a row are the server's."""
        self.heard_at = now
        most = TOLERATED_ERRORS if now < self._tolerant_until else SERVER_ERRORS
        if len(self._failing_urls) < most:
            self._failing_urls.add(url)
        if len(self._failing_urls) >= most or self.error:
            self._pause(cause, now)
            self.may_be_files = True

    def take_probe(self, now: float) -> bool:
        """Whether it is time to try one item."""
        if now < self.next_probe:
            return False
        self.probes += 1
        is_quick = self.may_be_files and self.probes < QUICK_PROBES
        self.next_probe = now + (QUICK_PROBE_INTERVAL if is_quick else PROBE_INTERVAL)
        return True

    def _pause(self, cause: str, now: float) -> None:
        if not self.error:
            self.paused_at, self.next_probe, self.probes = now, now + PROBE_INTERVAL / 2, 0
        self.error, self.silent, self.may_be_files = cause, False, False

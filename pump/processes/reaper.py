"""A process that outlives pump for a moment, to end the jobs that a crash would leave running.

It reads "+GROUP" and "-GROUP" lines. Its input ends when pump does, however that happens.
"""

import contextlib
import os
import signal
import time

PAUSE = 0.02  # lets the lines of many short jobs gather, rather than waking for each


def main() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a service manager sends it to all at once
    groups: set[int] = set()
    rest = b""
    while data := os.read(0, 65_536):
        *lines, rest = (rest + data).split(b"\n")
        for line in lines:
            (groups.add if line.startswith(b"+") else groups.discard)(int(line[1:]))
        time.sleep(PAUSE)
    for group in groups:
        with contextlib.suppress(OSError):
            os.killpg(group, signal.SIGKILL)


if __name__ == "__main__":
    main()

"""A process that outlives pump for a moment, to end the jobs that a crash would leave running.

It reads "+GROUP" and "-GROUP" lines. Its input ends when pump does, however that happens.
"""

import contextlib
import os
import signal
import sys


def main() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a service manager sends it to all at once
    groups: set[int] = set()
    for line in sys.stdin:
        (groups.add if line[0] == "+" else groups.discard)(int(line[1:]))
    for group in groups:
        with contextlib.suppress(OSError):
            os.killpg(group, signal.SIGKILL)


if __name__ == "__main__":
    main()

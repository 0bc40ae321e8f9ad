"""How long to wait before trying anything again: items, jobs, connections and the journal alike."""

import random

FIRST_DELAY = 1.0
LONGEST_DELAY = 300.0


def backoff(failures: int, *, longest: float = LONGEST_DELAY) -> float:
    """Seconds to wait after this many failures in a row.

    The jitter keeps things that failed together from all coming back together.
    """
    doublings = min(failures - 1, 32)
    return min(FIRST_DELAY * 2.0**doublings, longest) * random.uniform(0.75, 1.0)

"""Sleep for a while, as an example."""

import argparse
import time

from . import make, run


def sleep(parsed_args: argparse.Namespace, *_: object) -> dict[str, int]:
    time.sleep(parsed_args.sleep_time)
    return {"sleep time": parsed_args.sleep_time}


if __name__ == "__main__":
    worker = make("sleep", __doc__)
    worker.cli.add_argument("--sleep-time", type=int, default=5, help="Seconds. Defaults to 5.")
    run(worker, sleep)

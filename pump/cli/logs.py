"""Where the log of `pump run` goes."""

import logging


def configure(verbose: bool) -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("pump").setLevel(logging.DEBUG if verbose else logging.INFO)

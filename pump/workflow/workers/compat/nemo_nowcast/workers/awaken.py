"""Report success, as an example of a worker that follows another."""

from . import make, run

if __name__ == "__main__":
    run(make("awaken", __doc__), lambda *_: {"awoke": True})

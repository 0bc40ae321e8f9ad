"""Begin new log files, and keep the last seven."""

from pump.workflow.workers import logs

from . import make, run

if __name__ == "__main__":
    worker = make("rotate_logs", __doc__)
    run(worker, lambda *_: {"log files": logs.rotate(worker.log_directory) if worker.log_directory else []})

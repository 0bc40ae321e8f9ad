"""Whatever reads events: logs, counters, history, metrics and the status page."""

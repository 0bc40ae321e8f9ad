"""Child processes: starting them, ending them, and leaving none behind after a crash."""

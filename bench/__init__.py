"""pump beside its peers, on private servers: `python -m bench --help`."""

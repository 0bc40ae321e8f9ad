"""The tables of jobs, sets and outcomes."""

"""The tables of what has been sent and published."""

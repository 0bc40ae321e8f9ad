"""Claiming items from the journal: a pool of workers and a circuit breaker for each origin."""

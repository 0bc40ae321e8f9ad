"""Real servers for tests and benchmarks: private, on loopback, and gone when their `with` block ends."""

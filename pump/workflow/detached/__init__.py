"""Jobs that go on while pump is away, on this host or on another."""

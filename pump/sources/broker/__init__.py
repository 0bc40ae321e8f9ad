"""A subscription to a broker, as a source."""

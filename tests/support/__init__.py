"""Helpers for tests and benchmarks. None of them imports pump, so they can check it from outside."""

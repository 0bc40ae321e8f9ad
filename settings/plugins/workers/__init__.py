"""Nowcast workers."""

"""Plugins in the style of DES: the process that hosts one, and those that are built in."""
